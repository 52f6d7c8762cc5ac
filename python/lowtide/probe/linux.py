"""The Linux side of `system`: everything in the probe that depends on Linux or glibc."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import os
from _thread import get_native_id, start_new_thread
from os import urandom  # by name, so that a job's mock of it is not called

from .import_hook import import_unlisted
from .typedefs import Any, Callable

STOP_SIGNAL: int = _signal.SIGTERM  # asks a job to end, and so starts a rescue
WAKE_SIGNALS: tuple[int, ...] = (_signal.SIGURG,)  # the watcher's; ignored if it has no handler
REFUSES_WHEN_FULL = False  # whether allocations fail when memory runs out; here a process is killed
CAN_PIN_COPIES = True  # whether cudaHostRegister takes the copies that `--fix` has put in files
NO_FIT_DISK = "no ext4, XFS or btrfs disk was found, so point TMPDIR at one"
LinkTimeout = _socket.timeout

_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
_EMFILE = 24
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_MIN_HEAP_IN_USE = 256 * 1024  # a smaller heap means that another allocator has replaced glibc's

_libc: Any = None
_resource = import_unlisted("resource")


def send_datagram(address: str, data: bytes, reply_timeout: float) -> bytes | None:
    """Sends to an abstract Unix socket. With a timeout of 0, neither blocks nor reads a reply."""
    socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    try:
        socket.settimeout(reply_timeout)
        if reply_timeout:
            socket.bind(b"\0" + urandom(12))  # for the reply; older gVisor cannot pick an address
        socket.connect("\0" + address)
        socket.send(data)
        return socket.recv(4096) if reply_timeout else None
    finally:
        socket.close()


def ensure_free_descriptor() -> None:
    """Closes stdin if the process is out of descriptors. Only for a process that is exiting."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if error.errno == _EMFILE:
            os.close(0)


def call_in_forked_child(callback: Callable[[], None]) -> None:
    os.register_at_fork(after_in_child=callback)


def call_before_fork(callback: Callable[[], None]) -> None:
    """Replaces `os.fork`, because Python would swallow a Ctrl-C raised in an at-fork handler."""
    original = os.fork

    def fork() -> int:
        callback()
        return original()

    fork.__module__, fork.__qualname__, fork.__doc__ = "os", "fork", original.__doc__
    os.fork = fork


def call_around_fork(before: list[Callable[[], None]], in_parent: Callable[[], object]) -> None:
    for callback in reversed(before):  # Python calls the last one first
        os.register_at_fork(before=callback)
    os.register_at_fork(after_in_parent=in_parent)


def start_thread_without_signals(work: Callable[[], None]) -> None:
    """The thread inherits the mask. Otherwise it would be given the signals that the job blocks."""
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
    try:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        start_new_thread(work, ())
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def raise_stop_signal() -> None:
    _signal.raise_signal(STOP_SIGNAL)


def call_at_wake_event(callback: Callable[[], None]) -> None:
    """For a system with no wake signal: has the main thread call back when the watcher asks."""


def let_wake_interrupt_calls(interrupts: bool) -> None:
    _signal.siginterrupt(_signal.SIGURG, interrupts)


def move_stop_action_to_wake() -> bool:
    """Gives the wake signal the stop signal's handler, even one that was set from C."""
    import ctypes

    source, target = STOP_SIGNAL, _signal.SIGURG
    action, sigaction = ctypes.create_string_buffer(512), _load_libc().sigaction
    return bool(sigaction(source, None, action) == 0 and sigaction(target, action, None) == 0)


def wake_worker(pid: int) -> None:
    os.kill(pid, _signal.SIGURG)


def sync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not os.path.isdir(path):  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def replace_path(new: str, target: str) -> None:
    """`target` may be a file, or an empty folder."""
    os.replace(new, target)


def free_disk_bytes(place: str | int) -> int | None:
    """On the disk of a path or a descriptor."""
    disk = os.statvfs(place)
    return disk.f_bavail * disk.f_frsize


def load_fix_library(path: str) -> Any:
    """None if torch is loaded: it might allocate with one library and free with the other."""
    import ctypes

    try:
        ctypes.CDLL("libc10.so", mode=os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:
        return ctypes.CDLL(path, mode=os.RTLD_GLOBAL)
    return None


def exchange_paths(first: str, second: str) -> bool:
    """Swaps two files or folders in one step. False if the file system cannot."""
    rename = getattr(_load_libc(), "renameat2", None)
    paths = (_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second))
    return rename is not None and rename(*paths, _RENAME_EXCHANGE) == 0


def anonymous_bytes() -> int:
    """The resident memory that no file backs. Cheaper to read than `ProcessMemory`."""
    _, resident, file_backed, *_ = _read("/proc/self/statm", 128).split()
    return (int(resident) - int(file_backed)) * _PAGE_SIZE


class RiseGauge:
    """Tells whether memory may have risen, in a tenth of the time that it takes to read how far."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        usage = _resource.getrusage(_resource.RUSAGE_SELF)
        self._highest_rss, self._faults = usage.ru_maxrss, usage.ru_minflt

    def possible_rise(self) -> int:
        """In bytes, since the reset. A huge page is one fault, but shows in the highest RSS."""
        usage = _resource.getrusage(_resource.RUSAGE_SELF)
        faulted: int = (usage.ru_minflt - self._faults) * _PAGE_SIZE
        return max(faulted, int(usage.ru_maxrss - self._highest_rss) * 1024)


def own_thread_id() -> int:
    return get_native_id()


def has_thread_ended(thread_id: int) -> bool:
    """The kernel counts a thread for a little longer than Python does."""
    return not os.access(f"/proc/self/task/{thread_id}", os.F_OK)


def bytes_written_to_disk() -> int | None:
    """By this process, so far. None if the kernel keeps no such count."""
    try:
        return int(_read("/proc/self/io", 512).partition(b"\nwrite_bytes:")[2].split()[0])
    except (OSError, IndexError):
        return None


class FileMappings:
    """Holds the addresses at which a file is mapped, other than shared memory."""

    def __init__(self) -> None:
        self._edges: list[int] | None = None

    def __contains__(self, address: int) -> bool:
        from bisect import bisect_right

        if self._edges is None:
            self._edges = _edges_of_file_mappings()
        return bisect_right(self._edges, address) % 2 == 1


def _edges_of_file_mappings() -> list[int]:
    """Each mapping's start, and then its end."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            rows = [line.split(None, 5) for line in maps]
    except OSError:
        return []
    in_memory = (b"[", b"/dev/", b"/memfd:", b"/SYSV")
    spans = (row[0].split(b"-") for row in rows if row[5:] and not row[5].startswith(in_memory))
    return [int(edge, 16) for span in spans for edge in span]


class ProcessMemory:
    """A snapshot of the kernel's figures, in bytes. Taking one costs about 30 microseconds."""

    def __init__(self) -> None:
        status = _read("/proc/self/status", 16384)

        def size_of(field: bytes) -> int:
            return 1024 * int(status.partition(field)[2].partition(b"kB")[0] or 0)

        # gVisor gives only the whole RSS.
        self.private = (size_of(b"RssAnon:") or size_of(b"VmRSS:")) + size_of(b"VmSwap:")
        self.shared = size_of(b"RssShmem:")
        self.mapped = size_of(b"VmData:")  # all private mappings, resident or not


def open_files() -> list[str]:
    """The paths of the files on disk that the process has open, of its first few thousand."""
    paths = []
    try:
        descriptors = os.listdir("/proc/self/fd")[:4096]
    except OSError:  # no descriptor is left
        return []
    for descriptor in descriptors:
        try:
            paths.append(os.readlink(f"/proc/self/fd/{descriptor}").removesuffix(" (deleted)"))
        except OSError:  # closed meanwhile
            continue
    return [
        p for p in paths if p.startswith("/") and not p.startswith(("/dev/", "/proc/", "/memfd:"))
    ]


def pinned_mappings() -> list[range] | None:
    """In order, or None if unknown. The GPU's driver pins shared mappings of /dev/zero."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            lines = [line for line in maps if b" rw-s " in line and b" /dev/zero" in line]
    except OSError:
        return None
    bounds = (line.partition(b" ")[0].split(b"-") for line in lines)
    return [range(int(start, 16), int(end, 16)) for start, end in bounds]


def read_heap_stats() -> dict[str, int]:
    """malloc's used and free bytes. Raises AttributeError if the C library is not glibc."""
    import ctypes

    libc, text, size = _load_libc(), ctypes.c_char_p(), ctypes.c_size_t()
    malloc_info = libc.malloc_info  # mallinfo overflows at 4 GiB, and mallinfo2 needs glibc 2.33
    libc.open_memstream.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(libc.open_memstream(ctypes.byref(text), ctypes.byref(size)))
    if not stream:
        return {}
    malloc_info(0, stream)
    libc.fclose(stream)
    totals = (text.value or b"").rpartition(b"</heap>")[2]
    libc.free(text)

    def size_of(kind: bytes) -> int:
        element = totals.partition(b'type="' + kind + b'"')[2]
        return int(element.partition(b'size="')[2].partition(b'"')[0] or 0)

    held = size_of(b"current") + size_of(b"mmap")
    free = size_of(b"fast") + size_of(b"rest")
    return {"heap_used": max(held - free, 0), "heap_free": free} if held > _MIN_HEAP_IN_USE else {}


def trim_heap() -> int | None:
    """Returns the bytes released to the kernel, or None if the C library cannot trim."""
    import ctypes

    malloc_trim = getattr(_load_libc(), "malloc_trim", None)
    if malloc_trim is None:
        return None
    before = ProcessMemory().private
    malloc_trim(ctypes.c_size_t(0))
    return max(before - ProcessMemory().private, 0)


def _load_libc() -> Any:
    global _libc
    if _libc is None:
        import ctypes

        _libc = ctypes.CDLL(None)
    return _libc


def _read(path: str, max_bytes: int) -> bytes:
    file = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
    try:
        return os.read(file, max_bytes)
    finally:
        os.close(file)
