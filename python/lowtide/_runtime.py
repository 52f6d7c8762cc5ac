"""Finds the probe and parts of torch in this process, without importing them."""

import os
import sys
from types import ModuleType
from typing import Any

_WORLD_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS", "HOROVOD_SIZE")

PROBE_NAME = "_lowtide_probe"


def find_probe() -> ModuleType | None:
    """The module that `lowtide run` or `watch` puts into the job, from probe/__init__.py."""
    return sys.modules.get(PROBE_NAME)


def is_being_traced() -> bool:
    """Whether `torch.compile` is tracing the caller."""
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and bool(compiler.is_dynamo_compiling())


def is_distributed() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def world_size() -> int:
    return int(sys.modules["torch.distributed"].get_world_size()) if is_distributed() else 1


def global_rank() -> int:
    return int(sys.modules["torch.distributed"].get_rank()) if is_distributed() else 0


def has_more_ranks_than(size: int) -> bool:
    """Also asks the launchers' variables, for a job that does not use torch.distributed."""
    sizes = (os.environ.get(name, "") for name in _WORLD_SIZES)
    return world_size() > size or any(each.isdecimal() and int(each) > size for each in sizes)


def default_store(prefix: str | None = None) -> Any:
    """The key-value store of the default process group, or its keys under `prefix`."""
    distributed = sys.modules["torch.distributed"]
    store = distributed.distributed_c10d._get_default_store()
    return store if prefix is None else distributed.PrefixStore(prefix, store)
