"""What is remembered of one device: its peaks, and the accounts that explain them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from .owners.account import TEMPORARY_HOLDERS
from .owners.ledger import Fields, fit_owners
from .peaks import Reading

STEP_STAGES = ("forward", "backward", "optimizer")

SET_UP = "set-up"  # the phase of what comes before the first call of a model

_USUAL_PHASES = (None, "epoch", "validation")
_MAX_PHASES = 32
_RECENT_STEPS = 31
_MIN_RISE_TO_SEND = 1.002


class Peak(NamedTuple):
    allocated: int = 0
    reserved: int = 0

    def raised_by(self, reading: Reading) -> Peak:
        allocated = max(self.allocated, reading.peak_allocated)
        return Peak(allocated, max(self.reserved, reading.peak_reserved))


class ReusableAccount(NamedTuple):
    """An account that also describes later moments, if only their temporaries differ."""

    fields: Fields
    allocated: int  # when it was taken
    peak: int  # of the stage that it was taken for
    backwards: int  # the number of backward passes before it was taken


class DeviceHistory:
    def __init__(self, index: int, reading: Reading) -> None:
        self.index = index
        self.reading = reading  # the latest
        self.overall = self.since_message = self.since_node = self.in_stage = Peak()
        self.by_phase: dict[str | None, Peak] = {}
        self.reusable_accounts: dict[
            str, ReusableAccount
        ] = {}  # by a step's stage, "validation" or "other"
        self.description: Fields = {}  # of the card, at the latest account
        self.unattributed = 0  # bytes, at the latest account of a peak
        self.has_failed = False  # an allocation has failed, and the job has not yet recovered
        self.has_skipped_steps = False  # since the last stage ended, to save time
        self.between_steps = 0  # the most seen since a step ended, if more than the step left
        self._stage_start = self._left_by_step = 0
        self._best: dict[str | None, Fields] = {}  # by phase: the account of its peak
        self._sent: dict[str | None, int] = {}  # by phase: the peak that the watcher has
        self.forget_steps()

    def forget_steps(self) -> None:
        self.step: Fields = {}  # the largest so far, at the end of its forward pass
        self.step_allocated = 0  # at that moment
        self.zero_grad_allocated = 0  # the most, if the job frees its gradients after forward
        self._usual_shape: list[int] = []
        self._stage_peaks: Fields = {}
        self._step_peaks: deque[int] = deque(maxlen=_RECENT_STEPS)

    def add(self, reading: Reading, phase: str | None, *, is_one_phase: bool) -> None:
        self.reading = reading
        self.overall = self.overall.raised_by(reading)
        self.since_message = self.since_message.raised_by(reading)
        self.since_node = self.since_node.raised_by(reading)
        self.in_stage = self.in_stage.raised_by(reading)
        if is_one_phase and (phase in self.by_phase or len(self.by_phase) < _MAX_PHASES):
            self.by_phase[phase] = self.by_phase.get(phase, Peak()).raised_by(reading)

    def end_stage(self, stage: str | None) -> Peak:
        """Returns the stage's own peak: not the level that it inherited, nor a failed attempt's."""
        peak, self.in_stage = self.in_stage, Peak()
        if self.has_failed or peak.allocated <= self._stage_start:
            peak = Peak(self.reading.allocated, self.reading.reserved)
        self._stage_start = self.reading.allocated
        if stage not in STEP_STAGES and self.reading.allocated > self._left_by_step:
            self.between_steps = max(self.between_steps, self.reading.allocated)
        if stage in STEP_STAGES:
            self.between_steps, self._left_by_step = 0, self.reading.allocated
            self._raise_stage_peak(f"{stage}_peak", peak.allocated)
            if stage == "backward" or not self._step_peaks:
                self._step_peaks.append(0)
            self._step_peaks[-1] = max(self._step_peaks[-1], peak.allocated)
        return peak

    def note_step(self, step: Fields) -> None:
        """`step` describes the end of a forward pass."""
        self.step, self.step_allocated = step, self.reading.allocated
        self._usual_shape = self._usual_shape or step["input_shape"]

    def note_gradients_in_forward(self, size: int) -> None:
        self._raise_stage_peak("forward_gradients", size)

    def revise_models(self, revise: Callable[[Fields], bool]) -> None:
        """`revise` updates one model in an account of training, and tells if it has changed."""
        for phase, account in self._best.items():
            if phase != "validation" and sum(map(revise, account["models"])):
                self._sent.pop(phase, None)

    def peak_to_beat(self, phase: str | None, stage: str | None) -> int:
        """The highest peak so far: training's, validation's, or for other phases the run's."""
        if phase == "validation" or (phase in _USUAL_PHASES and stage in STEP_STAGES):
            return self._highest(phase)
        return max(map(self._highest, self._best), default=0)

    def note_peak(self, phase: str | None, fields: Fields, stage: str | None, peak: Peak) -> None:
        stage = stage or fields["stage"]
        if phase == "validation" and stage == "other":  # the model's calls went unrecorded
            stage = "inference"
        self._best[phase] = {**fields, "stage": stage, **peak._asdict()}
        if len(self._best) > _MAX_PHASES:
            lowest = min(self._best.keys() - _USUAL_PHASES, key=self._highest)
            del self._best[lowest]
            self._sent.pop(lowest, None)

    def end_skipped_steps(self, phase: str | None) -> None:
        """The stage of a skipped step's peak is unknown, so the last account gets the new size."""
        peak, self.in_stage = self.in_stage, Peak()
        if phase in self._best and peak.allocated > self._highest(phase) and not self.has_failed:
            self._best[phase].update(peak._asdict())

    def take_unsent_peak(self, phase: str | None, *, exactly: bool) -> Fields | None:
        default = 0 if phase in _USUAL_PHASES else max(self._sent.values(), default=0)
        enough = self._sent.get(phase, default) * (1 if exactly else _MIN_RISE_TO_SEND)
        if self._highest(phase) <= enough:
            return None
        self._sent[phase] = self._highest(phase)
        own_phase = {"phase": phase, "line": None} if phase == SET_UP else {}
        return self.complete({**self._best[phase], **own_phase, "moment": "peak"})

    def complete(self, fields: Fields) -> Fields:
        """Adds what whole steps have shown, and gives the remaining bytes to the running stage."""
        stage, allocated, reserved = fields["stage"], fields["allocated"], fields["reserved"]
        step = self.step if stage in ("backward", "optimizer") and self.step else fields["step"]
        recent = sorted(self._step_peaks)
        is_usual = step["input_shape"] in (self._usual_shape, [])
        line = fields["call_line" if stage in ("forward", "inference") else "line"]
        holder = TEMPORARY_HOLDERS.get(stage, fields.get("phase"))
        rest = {"kind": "temporary" if holder else "unattributed", "holder": holder, "line": line}
        return {
            **fields,
            "owners": fit_owners(fields["owners"], allocated, rest),
            "free": max(fields["capacity"] - fields["outside"] - reserved, 0),
            "fragmented": min(fields["fragmented"], max(reserved - allocated, 0)),
            "step": {
                **step,
                **self._stage_peaks,
                "usual_peak": recent[(len(recent) - 1) // 2] if recent else None,
                "usual_shape": None if is_usual else self._usual_shape,
            },
        }

    def _highest(self, phase: str | None) -> int:
        return int(self._best[phase]["allocated"]) if phase in self._best else 0

    def _raise_stage_peak(self, field: str, size: int) -> None:
        if field not in self._stage_peaks:
            self._sent.clear()  # the watcher's accounts lack this figure
        self._stage_peaks[field] = max(self._stage_peaks.get(field, 0), size)
