"""Loads the C++ library of `--fix` (src/fix_library), which must come before torch's own."""

from __future__ import annotations

import os

from ..typedefs import Any

NO_LIBRARY = "lowtide's library could not attach to this torch"
DISK_FULL = "the disk is too full"
REFUSALS = (  # by the library's numbers
    None,
    "no ext4, XFS or btrfs disk was found, so point TMPDIR at one",
    DISK_FULL,
    "the process may map no more memory",
)


class Native:
    def __init__(self) -> None:
        self.library: Any = None  # None if it is missing, or came too late

    def load(self, _module: object) -> None:
        import ctypes

        try:
            # Were torch already loaded, it might allocate with one library and free with the other.
            ctypes.CDLL("libc10.so", mode=os.RTLD_NOLOAD | os.RTLD_LAZY)
        except OSError:
            pass
        else:
            return
        try:
            library = ctypes.CDLL(os.environ.get("LOWTIDE_FIX", "?"), mode=os.RTLD_GLOBAL)
        except OSError:
            return
        size, pointer = ctypes.c_size_t, ctypes.c_void_p
        number, truth = ctypes.c_int, ctypes.c_bool
        signatures: dict[str, tuple[Any, list[Any]]] = {
            "is_attached": (truth, []),
            "allow": (None, [size, size, truth]),
            "end_backup": (None, [pointer]),
            "has_files": (truth, []),
            "flush": (None, []),
            "move_to_ram": (None, []),
            "open_file": (number, [size]),
            "has_room": (truth, [number, size]),
            "has_own_mapping": (truth, [pointer, size]),
            "fill_from_file": (truth, [pointer, size, number, size]),
            "guard_copies": (ctypes.c_uint64, []),
        }
        for name, (result, arguments) in signatures.items():
            function = getattr(library, f"lowtide_{name}")
            function.restype, function.argtypes = result, arguments
        self.library = library

    def end_backup(self) -> tuple[int, float, str | None]:
        """The most bytes that lay in files, the seconds that took, and why some stayed in RAM."""
        import ctypes

        totals = (ctypes.c_uint64 * 3)()
        self.library.lowtide_end_backup(totals)
        return totals[0], totals[1] / 1e9, REFUSALS[totals[2]]
