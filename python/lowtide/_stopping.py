"""A job's own side of `lowtide run --rescue`."""

import sys
from typing import NoReturn

_RESCUED = 75  # EX_TEMPFAIL: try again


def should_stop() -> bool:
    """True once memory is about to run out under `lowtide run --rescue`. Then save, and `stop`.

    Under `torch.distributed` this is a collective: every rank must call it, and all get the same
    answer.
    """
    # The probe comes from the program that runs us, which may be another release.
    ask = getattr(sys.modules.get("_lowtide_probe"), "should_stop", None)
    return _on_any_rank(ask is not None and ask())


def stop() -> NoReturn:
    """Ends the job with code 75, by SystemExit, and lets `lowtide run --restart` start it again."""
    if tell := getattr(sys.modules.get("_lowtide_probe"), "stop", None):
        tell()
    raise SystemExit(_RESCUED)


def _on_any_rank(is_true: bool) -> bool:
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return is_true
    torch = sys.modules["torch"]
    backend = distributed.get_backend_config()  # such as "cpu:gloo,cuda:nccl"
    device = "cpu" if "cpu:" in backend else backend.partition(":")[0]
    votes = torch.tensor([int(is_true)], device=device)
    distributed.all_reduce(votes, distributed.ReduceOp.MAX)
    return bool(votes.item())
