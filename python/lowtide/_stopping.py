"""A job's own side of `lowtide run --rescue`."""

import contextlib
import sys
from typing import NoReturn

from lowtide._ranks.world import has_ranks

_RESCUED = 75  # EX_TEMPFAIL: try again

_all_were_told = False


def should_stop() -> bool:
    """True once memory is about to run out under `lowtide run --rescue`. Then save, and `stop`.

    Under `torch.distributed` this is a collective: every rank must call it, and all get the same
    answer.
    """
    global _all_were_told
    # The probe comes from the program that runs us, which may be another release.
    ask = getattr(sys.modules.get("_lowtide_probe"), "should_stop", None)
    _all_were_told = _on_any_rank(ask is not None and ask())
    return _all_were_told


def stop() -> NoReturn:
    """Ends the job with code 75, by SystemExit, and lets `lowtide run --restart` start it again."""
    if _all_were_told and has_ranks():
        _await_other_ranks()
    if tell := getattr(sys.modules.get("_lowtide_probe"), "stop", None):
        tell()
    raise SystemExit(_RESCUED)


def _await_other_ranks() -> None:
    """A launcher ends every rank once one has left, and rank 0 may be saving on another node."""
    begin = getattr(sys.modules.get("_lowtide_probe"), "begin_waiting_for_a_save", None)
    end = begin() if begin else None
    with contextlib.suppress(RuntimeError):  # a rank that has left needs no waiting for
        _on_any_rank(True)
    if end:
        end()


def _on_any_rank(is_true: bool) -> bool:
    if not has_ranks():
        return is_true
    torch = sys.modules["torch"]
    distributed = torch.distributed
    backend = distributed.get_backend_config()  # such as "cpu:gloo,cuda:nccl"
    device = "cpu" if "cpu:" in backend else backend.partition(":")[0]
    votes = torch.tensor([int(is_true)], device=device)
    distributed.all_reduce(votes, distributed.ReduceOp.MAX)
    return bool(votes.item())
