"""Tells the probe's own failures, which the job must never see, from the job's."""

from __future__ import annotations

_CALLED_BY_THE_PROBE = frozenset(
    (
        __name__.partition(".")[0],
        *("collections", "contextlib", "ctypes", "dis", "importlib", "json", "multiprocessing"),
        *("re", "torch", "typing"),
    )
)


def reraise_if_foreign(error: Exception) -> None:
    """A signal handler can raise anywhere, in the probe too, and its exception is the job's."""
    entry = error.__traceback__
    while entry is not None:
        module = str(entry.tb_frame.f_globals.get("__name__"))
        if module.partition(".")[0] not in _CALLED_BY_THE_PROBE:
            raise error
        entry = entry.tb_next
