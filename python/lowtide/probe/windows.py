"""The Windows side of `system`. `linux` says what each name means."""

from __future__ import annotations

import errno
import os
from _thread import get_native_id, start_new_thread
from time import monotonic, sleep

from .main_thread import PendingCall
from .typedefs import Any, Callable, Function

_ctypes: Any = __import__("_ctypes")  # `ctypes` imports modules that a script's own may shadow
_signal: Any = __import__("_signal")
_winapi: Any = __import__("_winapi")

STOP_SIGNAL: int = _signal.SIGBREAK  # Windows sends no SIGTERM
WAKE_SIGNALS: tuple[int, ...] = ()
REFUSES_WHEN_FULL = True  # at the commit limit
CAN_PIN_COPIES = False  # NVIDIA promises nothing of a view of a file
NO_FIT_DISK = "no local NTFS folder without compression was found, so point TMP at one"
LinkTimeout = TimeoutError

_CONTROL_C_EXIT = 0xC000013A - 2**32
_NO_IMPERSONATION = 0x100000  # SECURITY_SQOS_PRESENT, with SECURITY_ANONYMOUS
_BACKUP_SEMANTICS = 0x2000000  # lets CreateFileW open a folder
_SHARE_ALL = 7
_DISK_FILE = 1  # FILE_TYPE_DISK
_MAX_PATH = 1024  # characters
_SCANNER_PATIENCE = 10.0  # seconds for which another program may hold a new file open


class _Int(_ctypes._SimpleCData):  # type: ignore[misc]
    _type_ = "i"


class _Word(_ctypes._SimpleCData):  # type: ignore[misc]
    """A handle, an address or a size."""

    _type_ = "q"


class _Character(_ctypes._SimpleCData):  # type: ignore[misc]
    _type_ = "u"


class _Path(_ctypes.Array):  # type: ignore[misc]
    _type_, _length_ = _Character, _MAX_PATH


class _Counters(_ctypes.Array):  # type: ignore[misc]
    """PROCESS_MEMORY_COUNTERS_EX2, whose first two fields share a word."""

    _type_, _length_ = _Word, 12


class _Call(_ctypes.CFuncPtr):  # type: ignore[misc]
    _flags_, _restype_ = _ctypes.FUNCFLAG_STDCALL, _Int


class _CallForHandle(_ctypes.CFuncPtr):  # type: ignore[misc]
    _flags_, _restype_ = _ctypes.FUNCFLAG_STDCALL, _Word


class _QuickCall(_ctypes.CFuncPtr):  # type: ignore[misc]
    """Keeps the interpreter's lock, which a busy job would be slow to give back."""

    _flags_, _restype_ = _ctypes.FUNCFLAG_PYTHONAPI, _Int


class _Kernel32:
    _handle = _ctypes.LoadLibrary("kernel32.dll")


_THIS_PROCESS = _Word(-1)
_PEAK_RESIDENT, _RESIDENT, _COMMITTED, _PRIVATE_RESIDENT, _SHARED_COMMITTED = 1, 2, 7, 10, 11
_get_memory_info = _QuickCall(("K32GetProcessMemoryInfo", _Kernel32))


def send_datagram(address: str, data: bytes, reply_timeout: float) -> bytes | None:
    """One message on a connection of its own to the watcher's named pipe."""
    deadline = monotonic() + reply_timeout
    pipe = _connect("\\\\.\\pipe\\" + address, deadline)
    try:
        _finish(_winapi.WriteFile(pipe, data, True)[0], deadline)
        if not reply_timeout:
            return None
        return _finish(_winapi.ReadFile(pipe, 4096, True)[0], deadline) or None
    finally:
        _winapi.CloseHandle(pipe)


def _connect(name: str, deadline: float) -> Any:
    access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
    flags = _winapi.FILE_FLAG_OVERLAPPED | _NO_IMPERSONATION
    while True:
        try:
            return _winapi.CreateFile(name, access, 0, 0, _winapi.OPEN_EXISTING, flags, 0)
        except FileNotFoundError:
            raise ConnectionRefusedError from None
        except OSError as error:
            is_busy = getattr(error, "winerror", None) == _winapi.ERROR_PIPE_BUSY
            if not is_busy or deadline <= monotonic():
                raise
        try:
            _winapi.WaitNamedPipe(name, _milliseconds_until(deadline) or 1)  # 0 means a default
        except OSError:
            raise TimeoutError from None


def _finish(operation: Any, deadline: float) -> bytes | None:
    """Waits for an overlapped read or write, and returns what it has read."""
    if _winapi.WaitForSingleObject(operation.event, _milliseconds_until(deadline)):
        operation.cancel()
    if operation.GetOverlappedResult(True)[1] == _winapi.ERROR_OPERATION_ABORTED:
        raise TimeoutError
    data: bytes | None = operation.getbuffer()
    return data


def _milliseconds_until(deadline: float) -> int:
    return max(int((deadline - monotonic()) * 1000), 0)


def ensure_free_descriptor() -> None:
    """The link uses a handle, and those do not run out."""


# Threads and signals. There is no fork, and a signal's handler has a thread of its own.


def call_in_forked_child(callback: Callable[[], None]) -> None:
    pass


def call_before_fork(callback: Callable[[], None]) -> None:
    pass


def call_around_fork(before: list[Callable[[], None]], in_parent: Callable[[], object]) -> None:
    pass


def start_thread_without_signals(work: Callable[[], None]) -> None:
    start_new_thread(work, ())


def own_thread_id() -> int:
    return get_native_id()


def has_thread_ended(thread_id: int) -> bool:
    return True  # only a fork asks


def raise_stop_signal() -> None:
    if _signal.getsignal(STOP_SIGNAL) == _signal.SIG_DFL:
        os._exit(_CONTROL_C_EXIT)  # as the console would end it; the C library exits with 3
    _signal.raise_signal(STOP_SIGNAL)


def call_at_wake_event(callback: Callable[[], None]) -> None:
    name = f"Local\\lowtide-wake-{os.getpid()}"
    event = _CallForHandle(("CreateEventW", _Kernel32))(None, False, False, name)
    queued: list[bool] = []  # a main thread that is blocked must not fill the queue

    def in_main_thread() -> bool:
        queued.clear()
        callback()
        return False

    def wait() -> None:
        while not _winapi.WaitForSingleObject(event, _winapi.INFINITE):
            if not queued:
                queued.append(True)
                if not call.schedule():
                    queued.clear()

    if event:
        call = PendingCall(in_main_thread)
        start_new_thread(wait, ())


def let_wake_interrupt_calls(interrupts: bool) -> None:
    pass


def move_stop_action_to_wake() -> bool:
    return True  # a parent ends its workers with TerminateProcess, which needs no handler


def wake_worker(pid: int) -> None:
    pass


# Files


def sync_path(path: str) -> None:
    if os.path.isdir(path):
        how = (_winapi.GENERIC_WRITE, _SHARE_ALL, None, _winapi.OPEN_EXISTING, _BACKUP_SEMANTICS)
        folder = _CallForHandle(("CreateFileW", _Kernel32))(path, *how, None)
        if folder != -1:  # some file systems cannot sync a folder
            _Call(("FlushFileBuffers", _Kernel32))(_Word(folder))
            _winapi.CloseHandle(folder)
        return
    descriptor = _despite_scanners(os.open, path, os.O_WRONLY)  # flushing needs write access
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_path(new: str, target: str) -> None:
    """A file that stays open keeps its folder from being renamed or emptied. That is reported as a
    file system's refusal, so that a rescue is moved file by file, or copied."""
    try:
        if os.path.isdir(new) and os.path.isdir(target):
            _despite_scanners(os.rmdir, target)
        _despite_scanners(os.replace, new, target)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.ENOTEMPTY):
            error.errno = errno.EPERM
        raise


def _despite_scanners(operation: Function, *arguments: object) -> Any:
    """A virus scanner or an indexer opens each new file, and locks others out for a moment."""
    deadline = monotonic() + _SCANNER_PATIENCE
    while True:
        try:
            return operation(*arguments)
        except PermissionError:
            if monotonic() > deadline:
                raise
        sleep(0.05)


def exchange_paths(first: str, second: str) -> bool:
    return False


def free_disk_bytes(place: str | int) -> int | None:
    return None  # only `--fix` asks, and here it leaves room for the save from the start


def bytes_written_to_disk() -> int | None:
    return None  # the process's counters include pipes and devices


def open_files() -> list[str]:
    """Those of the C library, which Python uses. Windows lists no handles of one process."""
    handle_of = __import__("msvcrt").get_osfhandle
    type_of = _QuickCall(("GetFileType", _Kernel32))
    name_of = _Call(("GetFinalPathNameByHandleW", _Kernel32))
    paths, name = [], _Path()
    for descriptor in range(4096):
        try:
            file = _Word(handle_of(descriptor))
        except OSError:
            continue
        # To ask a pipe for its name could block.
        if type_of(file) == _DISK_FILE and 0 < name_of(file, name, _MAX_PATH, 0) < _MAX_PATH:
            paths.append(name.value)
    return paths


def load_fix_library(path: str) -> Any:
    import ctypes

    return ctypes.CDLL(path)


# Memory


def _read_counters() -> Any:
    counters = _Counters()
    if not _get_memory_info(_THIS_PROCESS, counters, _ctypes.sizeof(counters)):
        raise OSError("GetProcessMemoryInfo failed")
    return counters


def _anonymous_in(counters: Any) -> int:
    """As the watcher counts. Windows has had the first figure since September 2023."""
    return int(counters[_PRIVATE_RESIDENT] or min(counters[_RESIDENT], counters[_COMMITTED]))


def anonymous_bytes() -> int:
    return _anonymous_in(_read_counters())


class RiseGauge:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        counters = _read_counters()
        self._size, self._peak = _anonymous_in(counters), int(counters[_PEAK_RESIDENT])

    def possible_rise(self) -> int:
        counters = _read_counters()
        return max(_anonymous_in(counters) - self._size, int(counters[_PEAK_RESIDENT]) - self._peak)


class ProcessMemory:
    def __init__(self) -> None:
        counters = _read_counters()
        self.private = self.mapped = int(counters[_COMMITTED])
        self.shared = int(counters[_SHARED_COMMITTED])


class FileMappings:
    def __contains__(self, address: int) -> bool:
        name_at = _Call(("K32GetMappedFileNameW", _Kernel32))
        name = _Path()
        return bool(name_at(_THIS_PROCESS, _Word(address), name, _MAX_PATH))


def pinned_mappings() -> list[range] | None:
    return None


def read_heap_stats() -> dict[str, int]:
    return {}  # torch has its own mimalloc here, and exports none of its figures


def trim_heap() -> int | None:
    return None
