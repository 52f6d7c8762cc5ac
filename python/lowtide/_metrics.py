"""`metrics`, which gives the watcher's figures to the job's own logger."""

from lowtide._runtime import find_probe, is_being_traced


def metrics() -> dict[str, float]:
    """The latest memory figures, such as "memory/ram_bytes", as a flat dict for any logger.

    It is cheap enough for every step, in any thread or rank, and never waits for a GPU. RAM is the
    whole job's on this node, and GPU memory is this process's. A figure that is unknown is left
    out. The dict is empty when nothing watches, and in code that `torch.compile` traces.
    """
    if is_being_traced():
        return {}
    probe = find_probe()
    return probe.metrics() if probe else {}
