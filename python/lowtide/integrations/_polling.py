"""When a callback asks `should_stop`."""

from lowtide._stopping import should_stop


class Poller:
    """The time to answer runs from the first true answer, and a resumed job does not make up for
    the end of an epoch or an evaluation. So the step before one of those does not ask."""

    def __init__(self) -> None:
        self._has_put_off = False

    def should_stop(self, *, is_bad_moment: bool) -> bool:
        """Every rank must call it alike. Never are two steps in a row passed over."""
        self._has_put_off = is_bad_moment and not self._has_put_off
        return not self._has_put_off and should_stop()
