"""Decides on which steps a framework's callback calls `should_stop`."""

from lowtide._stopping import should_stop


class Poller:
    """Skips the poll just before an epoch's end or an evaluation, which a resumed job would miss.
    Polling but stopping later would not do: the rescue's timeout starts at the first True."""

    def __init__(self) -> None:
        self._has_put_off = False

    def should_stop(self, *, is_bad_moment: bool) -> bool:
        """Every rank must pass the same argument. Two polls in a row are never skipped."""
        self._has_put_off = is_bad_moment and not self._has_put_off
        return not self._has_put_off and should_stop()
