"""Keeps what each line has passed to a module, and tells training's lines from validation's.

A frozen encoder runs in eval mode and without gradients in both, so a call alone may not say which
it belongs to. Such calls are classified at the next backward, when their phase is known.
"""

from __future__ import annotations

from ..frames import PROBE_PACKAGE, is_library_file, line_of, module_name
from ..tracker import Phase, Tracker
from ..typedefs import Any, FrameType
from .values import Reading

TRAINING, VALIDATION, UNDECIDED = "training", "validation", "undecided"
_MAX_SITES = 512
_MAX_RANGES = 256
_MAX_RANGES_PER_MESSAGE = 16
_MAX_REPORTS = 8  # of one range
_MIN_STEPS_TO_DECIDE = 3
_MIN_SHARE_OF_STEPS = 0.75  # a line that runs so regularly is part of the training step
_LARGEST_VALUE = 1e12  # that a recording can hold
_SKIPPED_MODULES = ("torch.", PROBE_PACKAGE, "contextlib", "runpy", "accelerate.")
# Wherever they are installed, their lines are not the user's to change.
_FRAMEWORKS = ("diffusers.", "transformers.", "peft.", "lightning.", "pytorch_lightning.")


class Site:
    """One stack of lines, which calls one kind of module."""

    def __init__(self, frame: FrameType, module: str, kind: str, depth: int) -> None:
        self.module, self.kind, self.depth = module, kind, depth
        self.instance = ""
        frames = _user_frames(frame)
        self.lines = [line_of(each)[-400:] for each in frames[:2]]
        self.is_named_validation = any(_names_validation(each.f_code.co_name) for each in frames)
        self.calls_read = 0
        self.steps = 0  # the number of steps in which the site ran
        self.first_step = self.last_step = 0
        self.readings: dict[tuple[str, str], Reading] = {}  # by side and argument
        self.reports: dict[tuple[str, bool], _Report] = {}  # by argument and `in_validation`

    def describe(self, in_validation: bool) -> dict[str, object]:
        lines = dict(zip(("line", "caller"), self.lines))
        return {"module": self.module, **lines, "in_validation": in_validation}


class PendingCalls:
    """A site's calls since the last backward. `side` is TRAINING, VALIDATION or UNDECIDED."""

    def __init__(self, site: Site, side: str, phase: Phase | None) -> None:
        self.site, self.side, self.phase = site, side, phase
        self.readings: dict[str, Reading] = {}  # by argument

    def was_in_validation(self) -> bool:
        """A detected phase may have turned out to be an epoch, or have been closed a step late."""
        phase = self.phase
        if phase is None or phase.name != "validation" or not phase.counted:
            return False
        return phase.explicit or self.side != TRAINING


class _Report:
    def __init__(self, number: int) -> None:
        self.number = number
        self.count = 0
        self.last = Reading(0, 0, 0, 0)

    def is_outdated_by(self, reading: Reading) -> bool:
        last = self.last
        widening = max(last.low - reading.low, reading.high - last.high)
        has_changed = widening > (last.high - last.low) / 20 or reading.values >= 16 * last.values
        return has_changed and self.count < _MAX_REPORTS


class CallSites:
    def __init__(self, tracker: Tracker) -> None:
        self.has_found_nan = False
        self._tracker = tracker
        self._sites: dict[object, Site] = {}
        self._visits: dict[object, PendingCalls] = {}
        self._steps = 0  # in which every call was seen
        self._has_missed_calls = False
        self._has_fetched = False  # since the last backward
        self._reports_due = 0
        self._range_count = 0
        self._nan: tuple[PendingCalls, dict[str, object]] | None = None  # not reported yet

    def visit(
        self, frame: FrameType, module: str, kind: str, depth: int, side: str
    ) -> PendingCalls | None:
        """`side` is what the module's own state suggests."""
        key = (kind, depth, *_stack_of(frame))
        site = self._sites.get(key)
        if site is None:
            if len(self._sites) >= _MAX_SITES:
                return None
            site = self._sites[key] = Site(frame, module, kind, depth)
        phase = self._tracker.innermost("validation")
        visit_key = (site, side, phase, self._has_fetched)
        if visit_key not in self._visits:
            if len(self._visits) >= 2 * _MAX_SITES:  # the job validates for ever, or never trains
                self.settle(is_step=False)
            self._visits[visit_key] = PendingCalls(site, side, phase)
        return self._visits[visit_key]

    def miss_a_call(self) -> None:
        self._has_missed_calls = True

    def on_fetch(self) -> None:
        """Inference between a backward and the next batch cannot be working on that batch."""
        if not self._has_fetched and self._tracker.steps:
            for visit in self._visits.values():
                visit.side = VALIDATION if visit.side == UNDECIDED else visit.side
        self._has_fetched = True

    def note_nan(self, visit: PendingCalls, argument: str | None, in_weights: bool) -> None:
        self.has_found_nan = True
        steps = self._tracker.steps
        self._nan = visit, {"argument": argument, "in_weights": in_weights, "steps": steps}

    def settle(self, *, is_step: bool) -> None:
        """Gives each waiting call to a side, and tells the watcher what is new."""
        visits, self._visits = list(self._visits.values()), {}
        if is_step and not self._has_missed_calls:
            self._steps += 1
            for site in {visit.site for visit in visits}:
                site.steps += 1
                site.first_step, site.last_step = site.first_step or self._steps, self._steps
        self._has_fetched = self._has_missed_calls = has_changed = False
        for visit in visits:
            if visit.was_in_validation():
                visit.side = VALIDATION
            for argument, reading in visit.readings.items():
                has_changed |= add_reading(visit.site.readings, (visit.side, argument), reading)
        self._report_nan()
        # New readings may belong to a site whose side shows only a few steps later.
        if has_changed:
            self._reports_due = _MIN_STEPS_TO_DECIDE + 1
        if self._reports_due or not is_step:
            self._reports_due = max(self._reports_due - 1, 0)
            self._report_ranges()

    def _is_validation(self, site: Site, side: str) -> bool | None:
        """None if it is too early to tell."""
        if side != UNDECIDED:
            return side == VALIDATION
        if site.is_named_validation:
            return True
        is_regular = site.steps >= _MIN_SHARE_OF_STEPS * (site.last_step - site.first_step + 1)
        if is_regular and site.steps >= min(_MIN_STEPS_TO_DECIDE, self._steps) > 0:
            return False
        may_become_regular = is_regular and site.last_step == self._steps
        return None if may_become_regular or self._steps < _MIN_STEPS_TO_DECIDE else True

    def _report_nan(self) -> None:
        if self._nan is None:
            return
        (visit, facts), self._nan = self._nan, None
        is_validation = bool(self._is_validation(visit.site, visit.side))
        finite = (
            site.describe(not is_validation)
            for site in self._sites.values()
            for side, _ in site.readings
            if site.kind == visit.site.kind
            and self._is_validation(site, side) == (not is_validation)
        )
        call = visit.site.describe(is_validation)
        self._tracker.send_now(nan={"call": call, "finite": next(finite, None), **facts})

    def _report_ranges(self) -> None:
        """Only an argument that both sides have passed can be compared."""
        groups: dict[tuple[str, str], dict[tuple[Site, bool], Reading]] = {}
        for site in self._sites.values():
            for (side, argument), reading in site.readings.items():
                if (is_validation := self._is_validation(site, side)) is not None:
                    group = groups.setdefault((site.kind, argument), {})
                    add_reading(group, (site, is_validation), reading)
        message: list[dict[str, object]] = []
        for (_, argument), group in groups.items():
            if len({is_validation for _, is_validation in group}) < 2:
                continue
            news = [self._describe(*key, argument, reading) for key, reading in group.items()]
            message += filter(None, news)
        for start in range(0, len(message), _MAX_RANGES_PER_MESSAGE):
            self._tracker.send_now(input_ranges=message[start : start + _MAX_RANGES_PER_MESSAGE])

    def _describe(
        self, site: Site, in_validation: bool, argument: str, reading: Reading
    ) -> dict[str, object] | None:
        """None if the range has barely changed since it was last reported."""
        report = site.reports.get((argument, in_validation))
        if report is None and self._range_count < _MAX_RANGES:
            self._range_count += 1
            report = site.reports[argument, in_validation] = _Report(self._range_count)
        if report is None or not report.is_outdated_by(reading):
            return None
        report.count += 1
        report.last = reading
        figures = {"low": reading.low, "high": reading.high, "mean": reading.mean}
        return {
            "id": report.number,
            "call": site.describe(in_validation),
            "argument": argument[:80],
            "kind": site.kind,
            "instance": site.instance,
            "depth": site.depth,
            "calls": reading.calls,
            "values": min(reading.values, int(_LARGEST_VALUE)),
            **{name: max(-_LARGEST_VALUE, min(_LARGEST_VALUE, x)) for name, x in figures.items()},
        }


def add_reading(totals: dict[Any, Reading], key: object, reading: Reading) -> bool:
    """Returns whether the total is new, wider, or of twice as many calls as at the last True."""
    total = totals.get(key)
    if total is None:
        totals[key] = total = Reading(reading.low, reading.high, reading.mean, reading.values)
        total.calls = reading.calls
        return True
    before = total.low, total.high, total.calls.bit_length()
    total.add(reading)
    return before != (total.low, total.high, total.calls.bit_length())


def _stack_of(frame: FrameType | None) -> list[int]:
    """Two lines may share a helper, so the whole stack tells them apart."""
    stack: list[int] = []
    while frame is not None:
        stack += (hash(frame.f_code.co_filename), frame.f_lineno or 0)
        frame = frame.f_back
    return stack


def _user_frames(frame: FrameType | None) -> list[FrameType]:
    """The frames of the job's own code, innermost first. If there are none, the libraries'."""
    frames = []
    while frame is not None:
        if not module_name(frame).startswith(_SKIPPED_MODULES):
            frames.append(frame)
        frame = frame.f_back
    own = [each for each in frames if not is_library_file(each.f_code.co_filename)]
    own = [each for each in own if not module_name(each).startswith(_FRAMEWORKS)]
    return own or frames


def _names_validation(function: str) -> bool:
    words = function.lower().split("_")
    has_training = any(word.startswith(("train", "fit")) for word in words)
    return not has_training and any(w == "val" or w.startswith(("valid", "eval")) for w in words)
