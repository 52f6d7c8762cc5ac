"""Puts a file behind the `BytesIO` that a large `torch.save` fills, as Lightning's does.

torch writes to an unnamed file, which is then mapped over a `bytes` that the buffer adopts. The
buffer stays an ordinary one, and `getvalue` and `getbuffer` give those same bytes with no copy.
"""

from __future__ import annotations

import _io
import os
from time import monotonic

from ..frames import reraise_if_from_job
from ..hooks.save_load_hooks import is_pickling_a_storage
from ..import_hook import ImportHook
from ..memory_stats import MiB
from ..patching import call_instead
from ..system import anonymous_bytes, bytes_written_to_disk
from ..tracker import Tracker
from ..typedefs import Any
from .backoff import Backoff
from .fix_log import FixLog
from .native import DISK_FULL, REFUSALS, Native

_MAX_BYTES_IN_RAM = 32 * MiB  # above this, glibc gives a block a mapping of its own
_CHUNK_BYTES = 8 * MiB
_TIMES_WRITTEN = 2  # the job may write it as its last checkpoint and as its best
_MAX_TRIES = 256
_BYTES_HEADER = bytes.__basicsize__ - 1
_OFFSET = 16 + _BYTES_HEADER  # of the contents in their first page, after malloc's header
_OTHER_MALLOC = "the job does not use glibc's malloc as it comes"


class SaveBuffers:
    def __init__(self, tracker: Tracker, log: FixLog, native: Native) -> None:
        self._tracker = tracker
        self._log = log
        self._native = native
        self._backoff = Backoff()
        self._last: tuple[int, int] | None = None  # a buffer's size, and the disk writes until then

    def install(self) -> None:
        ImportHook(self._tracker, {"torch.serialization": self._redirect}).install()

    def _redirect(self, module: Any) -> None:
        save = module.save

        def save_instead(state: object, target: Any, /, *options: Any, **named: Any) -> bool:
            if type(target) is not _io.BytesIO or target.closed or is_pickling_a_storage():
                return False
            is_zip = len(options) > 2 and options[2] is True  # the old format asks for a `fileno`
            if not (is_zip and self._tracker.enabled and self._tracker.is_in("save")):
                return False
            if getattr(getattr(module, "_serialization_tls", None), "skip_data", False):
                return False  # torch then seeks
            if target.tell() or target.seek(0, os.SEEK_END) + target.seek(0):  # not empty
                return False
            writer = BufferWriter(target, self._native, self._is_worth_a_file)
            try:
                save(state, writer, *options, **named)
            finally:
                writer.finish()
            with self._tracker:
                self._note(writer)
            return True

        call_instead(save, save_instead)

    def _is_worth_a_file(self) -> bool:
        """False for a while if the job did not write its last buffer to a disk."""
        last, self._last = self._last, None
        written = bytes_written_to_disk()
        if last is not None and written is not None:
            if written - last[1] < last[0] // 2:
                self._backoff.note_wasted(0, last[0])
            else:
                self._backoff.note_saved(0)
        return self._backoff.allows(0)

    def _note(self, writer: BufferWriter) -> None:
        if writer.refusal:
            self._log.add_refusal("buffer-fallback", "A buffer stayed in RAM", writer.refusal)
        elif writer.size > _MAX_BYTES_IN_RAM:
            self._last = writer.size, bytes_written_to_disk() or 0
            self._log.add("file-backed-buffer", writer.seconds, writer.size)
            self._log.set_detail(
                "file-backed-buffer",
                "A save's `BytesIO` lay in a file, which the kernel can evict.",
            )


class BufferWriter:
    """Writes to the empty `buffer`, or to a file once that would be large."""

    def __init__(self, buffer: Any, native: Native, is_worth_a_file: Any) -> None:
        self.size = 0
        self.seconds = 0.0
        self.refusal: str | None = None
        self._buffer = buffer
        self._native = native
        self._library = native.library
        self._is_worth_a_file = is_worth_a_file
        self._file: int | None = None
        self._unflushed = 0

    def is_large(self) -> bool:
        return self.size > _MAX_BYTES_IN_RAM

    def write(self, data: Any) -> int:
        started = monotonic()
        view = memoryview(data).cast("B")
        if not self.is_large() and self.size + len(view) > _MAX_BYTES_IN_RAM:
            self._move_to_file(self.size + len(view))
        if self._file is None or not self._write_at(self._file, self.size, view):
            self._move_to_ram()
            self._buffer.write(view)
        self.size += len(view)
        self.seconds += monotonic() - started
        return len(view)

    def flush(self) -> None:
        pass

    def finish(self) -> None:
        """Leaves the buffer as if it had been written to."""
        if self._file is not None:
            contents = self._map(self._file)
            if contents is not None:
                self._buffer.__init__(contents)  # takes the object, and does not copy it
                self._buffer.seek(self.size)
                self._close()
        self._move_to_ram()

    def _move_to_file(self, size: int) -> None:
        library = self._library
        if reason := self._native.reason_against("lowtide_open_file"):
            self.refusal = reason
        elif not self._is_worth_a_file():
            self.refusal = "the one before was not written to a disk"
        elif _bytes_with_own_mapping(library, size) is None:
            self.refusal = _OTHER_MALLOC
        elif (file := library.lowtide_open_file((1 + _TIMES_WRITTEN) * size)) < 0:
            self.refusal = REFUSALS[-file]
        else:
            self._file = file
            with self._buffer.getbuffer() as so_far:
                is_written = self._write_at(file, 0, so_far)
            if is_written:
                self._buffer.__init__(b"")
            else:
                self._close()

    def _write_at(self, file: int, position: int, view: memoryview) -> bool:
        try:
            done = 0
            while done < len(view):
                with view[done : done + _CHUNK_BYTES] as chunk:
                    count = os.pwrite(file, chunk, _OFFSET + position + done)
                done += count
                self._unflushed += count
                if self._unflushed >= _CHUNK_BYTES:
                    self._unflushed = 0
                    os.fdatasync(file)  # the kernel cannot evict a page that is dirty
                    if not self._library.lowtide_has_room(file, _TIMES_WRITTEN * (position + done)):
                        self.refusal = DISK_FULL
                        return False
        except OSError as error:
            reraise_if_from_job(error)
            self.refusal = os.strerror(error.errno or 0).lower()
            return False
        return True

    def _map(self, file: int) -> bytes | None:
        contents = _bytes_with_own_mapping(self._library, self.size)
        fill = self._library.lowtide_fill_from_file
        if contents is None or not fill(id(contents) + _BYTES_HEADER, self.size, file, _OFFSET):
            self.refusal = _OTHER_MALLOC if contents is None else REFUSALS[-1]
            return None
        return contents

    def _move_to_ram(self) -> None:
        if self._file is None:
            return
        try:
            for start in range(0, self.size, _CHUNK_BYTES):
                count = min(_CHUNK_BYTES, self.size - start)
                self._buffer.write(os.pread(self._file, count, _OFFSET + start))
        finally:
            self._close()

    def _close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            os.close(file)


def _bytes_with_own_mapping(library: Any, size: int) -> bytes | None:
    """Its pages are untouched, so it takes no memory yet."""
    import ctypes

    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)
    allocate = signature(("PyBytes_FromStringAndSize", ctypes.pythonapi))
    # malloc prefers the heap's free parts, so those are held until it has none.
    from_heap: list[bytes] = []
    ceiling = anonymous_bytes() + size // 2  # a malloc for debugging fills each block
    try:
        while len(from_heap) < _MAX_TRIES and anonymous_bytes() < ceiling:
            block: bytes = allocate(None, size)
            if library.lowtide_has_own_mapping(id(block), _BYTES_HEADER + size):
                return block
            if id(block) % 4096 == 0 and from_heap:  # as jemalloc and tcmalloc give them
                break
            from_heap.append(block)
    except MemoryError:
        pass
    return None
