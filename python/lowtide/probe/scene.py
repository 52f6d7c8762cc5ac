"""What the probe knows of the moment at which a census is taken."""

from __future__ import annotations


class Scene:
    """`moment` is "step", "validation", "save", "load", or "batch" in a worker."""

    def __init__(self, moment: str, steps: int, called: set[int]) -> None:
        self.moment = moment
        self.steps = steps
        self.called = called  # the ids of the modules that were seen to run
        # What may have no variable, such as the object being saved, under a name or "".
        self.subjects: list[tuple[str, object]] = []
