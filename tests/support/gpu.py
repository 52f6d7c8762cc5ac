"""Runs jobs and functions on a GPU of a chosen size. Tests get one from the `card` fixture.

The GPU is the simulated one. Under `make test-gpu` it is the real one, of which torch may use only
as much as it would have had.
"""

import contextlib
import ctypes
import functools
import os
import pickle
import subprocess

from support import fork_server
from support.harness import BUILD, MiB, python

USE_REAL = os.environ.get("LOWTIDE_TEST_GPU") == "real"
LIBRARIES = [str(BUILD / "simulated_gpu" / name) for name in ("libcuda.so.1", "libnvidia-ml.so.1")]

_HOLD = """
    import ctypes, sys
    cuda, handle, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), int(sys.argv[1])
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0) == 0
    assert cuda.cuCtxSetCurrent(handle) == 0
    on_device_0 = (ctypes.c_int * 8)(1, 0, 1, 0)
    assert cuda.cuMemCreate(ctypes.byref(handle), ctypes.c_size_t(size), on_device_0, None) == 0
    print(flush=True)
    sys.stdin.read()
"""


@functools.cache
def real_capacity():
    """Asked in another process, since one that has started CUDA cannot fork."""
    code = """
        import ctypes
        cuda, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t()
        assert cuda.cuInit(0) == cuda.cuDeviceTotalMem_v2(ctypes.byref(size), 0) == 0
        print(size.value)
    """
    return int(subprocess.check_output(python(code)))


class Card:
    """All processes that are started with one Card's `env` share its memory.

    `allocator` goes into PYTORCH_CUDA_ALLOC_CONF. Other settings, such as `count=2`, are the
    SIMULATED_GPU_* variables of docs/internals/simulated-gpu.md, which a real card ignores.
    """

    def __init__(self, mib=4096, *, ledger, real=False, context_mib=256, allocator="", **settings):
        self.real = real
        self.capacity = real_capacity() if real else mib * MiB
        self.usable = (mib - context_mib) * MiB  # the most that torch's allocator can reserve
        self._allocator = allocator
        options = [allocator] if allocator else []
        if real:
            self.variables = {}
            options.append(f"per_process_memory_fraction:{self._fraction:.9f}")
        else:
            settings |= {"mib": mib, "context_mib": context_mib, "ledger": ledger}
            self.variables = {f"SIMULATED_GPU_{k.upper()}": str(v) for k, v in settings.items()}
            self.variables["LD_PRELOAD"] = " ".join(LIBRARIES)
            self.variables["TRITON_LIBCUDA_PATH"] = str(BUILD / "simulated_gpu")
            if "CUDA_VISIBLE_DEVICES" in os.environ:  # it is about the machine's real cards
                visible = range(settings.get("count", 1))
                self.variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, visible))
        if options:
            self.variables["PYTORCH_CUDA_ALLOC_CONF"] = ",".join(options)

    @property
    def _fraction(self):
        return min(1, (self.usable + MiB) / self.capacity)  # the MiB outweighs rounding

    @property
    def env(self):
        return os.environ | self.variables

    def call(self, function, *arguments):
        """What `function(*arguments)` returns on this card. It needs the `fork_server` fixture."""
        variables = self.variables | {"TMPDIR": os.environ.get("TMPDIR", "")}
        # Unpickling imports the function's module, which may look for a GPU, so it comes last.
        return fork_server.call(self._enter, pickle.dumps((function, arguments)), env=variables)

    def _enter(self, pickled):
        import torch  # which read the allocator's variable before the fork

        if self._allocator:
            newer = getattr(torch._C, "_accelerator_setAllocatorSettings", None)
            (newer or torch.cuda.memory._set_allocator_settings)(self._allocator)
        if self.real:
            torch.cuda.set_per_process_memory_fraction(self._fraction, 0)
        function, arguments = pickle.loads(pickled)
        return function(*arguments)

    @contextlib.contextmanager
    def another_process(self, mib):
        """A process that holds `mib` of the first card, besides a context, during the block."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(python(_HOLD, mib * MiB), env=self.env, **pipes) as process:
            assert process.stdout.readline()
            yield process


class Counters(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            *("pageable_copies", "pinned_copies", "bytes_copied", "largest_copy"),
            *("device_copies", "waits", "launches"),
        )
    )


@contextlib.contextmanager
def counting():
    """Yields Counters that say, once the block has ended, what it asked of the simulated GPU."""
    take, counters = ctypes.CDLL("libcuda.so.1").simulated_gpu_take_counters, Counters()
    assert take(ctypes.byref(counters)) == 0
    yield counters
    take(ctypes.byref(counters))
