"""Records the shapes of the job's inputs, and reports one that is much larger than the others.

An input is a loader's batch or, where no loader gives tensors, what the outermost module gets. The
watcher measures what it costs.
"""

from __future__ import annotations

import sys
from time import monotonic

from ..frames import reraise_if_from_job
from ..gpu.allocator import is_tracing
from ..patching import Hook, call_around
from ..rate_limits import TokenBucket
from ..system import call_in_forked_child
from ..tracker import Tracker
from ..typedefs import TYPE_CHECKING, Any, Callable, FrameType
from .phase_detector import LoaderLoop, PhaseDetector

if TYPE_CHECKING:
    from ..census.clues.shapes import ShapeReader, Shapes
    from ..patching import After

    FindLine = Callable[[Any, FrameType], str | None]  # gets the module `input_lines`

_WINDOW = 64  # the recent batches from which the usual size is taken
_MIN_BATCHES = 3
_FIRST_REVIEW = 8  # batches, after which the first few can be judged too
_MIN_RATIO = 1.5
_MAX_SERIES = 16
_MAX_REPORTED = 16  # reports kept for each series, to correct them if the usual size rises
_MAX_SHAPES = 2048
_MANY_SHAPES = 8
_MAX_READ_AHEAD = 256
_STEPS_SAMPLED = 16  # after a census, to see whether the job reshapes a loader's batches


class _Series:
    """Batches that can be compared with each other."""

    def __init__(self) -> None:
        self.count = 0
        self.recent: list[tuple[float, int, Shapes]] = []  # with each one's time and step
        self.limits: dict[str, float] = {}  # by input: the element count that counts as large
        self.first_limit = float("inf")  # the limit of the batch's first tensor
        self.next_review = _MIN_BATCHES
        self.varies = False  # since the last review
        self.is_large = False  # the latest batch
        self.reported: list[dict[str, Any]] = []
        self.largest = 0
        self.line: str | None = None

    def large_in(self, shapes: Shapes) -> list[str]:
        limits = self.limits
        return [name for name in shapes if name in limits and shapes[name].numel() >= limits[name]]

    def usual(self, name: str) -> tuple[list[int], int]:
        """The median shape, and the elements that seven batches in eight do not exceed."""
        shapes = [of[name] for _, _, of in self.recent[-_WINDOW:] if name in of]
        if len(shapes) < _MIN_BATCHES:
            return [], 0
        shapes.sort(key=lambda shape: shape.numel())
        return list(shapes[len(shapes) // 2]), shapes[-1 - len(shapes) // 8].numel()


class InputSizes:
    def __init__(self, tracker: Tracker, detector: PhaseDetector) -> None:
        self._tracker = tracker
        self._detector = detector
        self._reader: ShapeReader | None = None
        self._call_hook: Hook | None = None
        # Limits how many inputs are read in full, which takes 30 microseconds each.
        self._budget = TokenBucket(rate=50, burst=1500, max_wait=1)
        self._report_budget = TokenBucket(rate=1 / 60, burst=16)
        self._reset()
        call_in_forked_child(self._reset)
        tracker.on_step.append(self._on_step)
        detector.module_calls.on_compiler_use.append(self._stop_watching_calls)

    def _reset(self) -> None:
        self._series: dict[object, _Series] = {}
        self._open: list[
            tuple[dict[str, Any], _Series, int]
        ] = []  # reports, and their last batches
        self._latest: _Series | None = None
        self._reports = 0
        self._loop: LoaderLoop | None = None
        self._batch_size: object = None
        self._prefetched = 0
        self._fed_at_step: int | None = None  # when a loader last gave tensors
        self._steps_to_sample = 0
        self._shapes: dict[object, set[object]] = {}  # the different ones, by series
        self._varying_line: str | None = None

    def describe(self) -> dict[str, object]:
        """For a census."""
        self._steps_to_sample = _STEPS_SAMPLED
        shapes = max(map(len, self._shapes.values()), default=0)
        return {"input_shapes": shapes, "input_line": self._varying_line}

    def hook_modules(self, module: Any) -> None:
        self._call_hook = call_around(module.Module.__call__, self._on_call)

    def on_batch(self, loop: LoaderLoop, iterator: Any, batch: object) -> None:
        latest, reader = self._latest, self._reader
        is_over_budget = not (self._open or self._budget.has_tokens())
        if is_over_budget and latest and reader and reader.first_size(batch) < latest.first_limit:
            latest.count += 1
            return
        with self._tracker:
            self._budget.spend(1)
            shapes = self._read(batch)
            if not any(len(shape) > 1 for shape in shapes.values()):
                self._watch_next_call()  # the job makes its own tensors of texts or indices
                return
            if loop is not self._loop:
                self._begin_loop(loop, vars(iterator))
            steps = self._fed_at_step = self._tracker.steps
            # Frameworks fetch a batch ahead, or all the batches of an accumulation.
            waiting = min(max(loop.fetches - loop.steps, 1), loop.fetches_since_step + 1)
            self._note(
                (loop.evaluates, self._batch_size),
                shapes,
                step=0 if loop.evaluates else steps + waiting,
                lead=self._prefetched,
                lag=loop.via_generator,
                find_line=lambda lines, frame: lines.line_of_loader_input(frame, iterator),
            )

    def _begin_loop(self, loop: LoaderLoop, iterator: dict[str, Any]) -> None:
        from ..census.introspect import dict_of

        def number(value: object) -> int:
            return value if type(value) is int else 0

        self._loop = loop
        self._batch_size = number(dict_of(iterator.get("_index_sampler")).get("batch_size"))
        workers, each = iterator.get("_num_workers"), iterator.get("_prefetch_factor")
        self._prefetched = number(workers) * number(each)
        self._steps_to_sample = 0
        if self._call_hook is not None:
            self._call_hook.set_enabled(False)

    def _is_fed_by_loader(self) -> bool:
        fed_at = self._fed_at_step
        return fed_at is not None and self._tracker.steps - fed_at <= _MAX_READ_AHEAD

    def _on_step(self) -> None:
        if self._steps_to_sample or not self._is_fed_by_loader():
            self._steps_to_sample = max(self._steps_to_sample - 1, 0)
            self._watch_next_call()

    def _watch_next_call(self) -> None:
        if self._call_hook is not None and self._budget.has_tokens():
            self._budget.spend(1)
            self._call_hook.set_enabled(True)

    def _stop_watching_calls(self) -> None:
        if self._call_hook is not None:
            self._call_hook.set_enabled(False)
            self._call_hook = None

    def _on_call(self, module: Any, /, *args: object, **kwargs: object) -> After | None:
        """The hook is off from here on, so the module's layers cost nothing."""
        tracker, shapes = self._tracker, None
        with tracker:
            if self._call_hook is not None:
                self._call_hook.set_enabled(False)
            if self._detector.is_active() and not is_tracing():
                shapes = self._read((args, kwargs))
            if shapes:
                self._note_call(module, shapes, [*args, *kwargs.values()])
        has_no_steps = shapes is not None and not tracker.steps and self._fed_at_step is None
        return self._after_call if has_no_steps else None

    def _after_call(self, _: object) -> None:
        with self._tracker:
            self._watch_next_call()

    def _note_call(self, module: Any, shapes: Shapes, inputs: list[object]) -> None:
        def find_line(lines: Any, frame: FrameType) -> Any:
            return lines.line_of_call_input(frame, inputs)

        has_grad = sys.modules["torch"].is_grad_enabled()
        is_training = object.__getattribute__(module, "__dict__").get("training") is True
        key, steps = (id(module), has_grad, is_training), self._tracker.steps
        if self._is_fed_by_loader():
            self._count_shape(key, shapes, find_line)
        else:
            self._note(key, shapes, steps and steps + 1, 0, 0, find_line)

    def _read(self, batch: object) -> Shapes:
        if self._reader is None:
            from ..census.clues.shapes import ShapeReader

            self._reader = ShapeReader(sys.modules["torch"])
        return self._reader.read(batch)

    def _note(
        self, key: object, shapes: Shapes, step: int, lead: int, lag: int, find_line: FindLine
    ) -> None:
        """Workers make a batch up to `lead` batches early, and the job may use it `lag` late."""
        series = self._series.get(key)
        if series is None:
            if len(self._series) >= _MAX_SERIES:
                del self._series[next(iter(self._series))]
            series = self._series[key] = _Series()
        self._latest = series
        series.count += 1
        if self._open:
            self._close_finished(series)
        if series.is_large or not series.recent or shapes != series.recent[-1][2]:
            series.varies = True
            series.is_large = bool(series.large_in(shapes))
            self._count_shape(key, shapes, find_line)
            if series.is_large:
                self._report_latest(series, shapes, step, lead, lag, find_line)
        series.recent.append((monotonic(), step, shapes))
        if series.is_large or series.count >= series.next_review:
            self._review(series, find_line)

    def _count_shape(self, key: object, shapes: Shapes, find_line: FindLine) -> None:
        if key not in self._shapes and len(self._shapes) < _MAX_SERIES:
            self._shapes[key] = set()
        if (known := self._shapes.get(key)) is not None and len(known) < _MAX_SHAPES:
            # Only the largest tensor counts: the number of labels varies where the images do not.
            known.add(max(shapes.values(), key=lambda shape: shape.numel()))
            if len(known) >= _MANY_SHAPES and self._varying_line is None:
                self._varying_line = _line_by(find_line) or ""

    def _report_latest(
        self, series: _Series, shapes: Shapes, step: int, lead: int, lag: int, find_line: FindLine
    ) -> None:
        report = self._new_report(series, shapes, step, series.count, find_line)
        if report is not None:
            made_after = series.recent[max(len(series.recent) - 1 - lead, 0)][0]
            self._open.append(
                (report, series, series.count + (_MAX_READ_AHEAD if step else 1 + lag))
            )
            self._send(report, began_ago=monotonic() - made_after)

    def _new_report(
        self, series: _Series, shapes: Shapes, step: int, batch: int, find_line: FindLine
    ) -> dict[str, Any] | None:
        if not (large := series.large_in(shapes)):
            return None
        name = max(large, key=lambda key: shapes[key].numel())
        usual_shape, usual_elements = series.usual(name)
        # Generating text feeds a model one token at a time, so every prompt is large.
        is_prompt = (
            not step and len(usual_shape) > 1 and usual_shape[1] == 1 < shapes[name][1:].numel()
        )
        is_prompt = is_prompt and usual_shape[2:] == list(shapes[name][2:])
        is_largest_yet = shapes[name].numel() > series.largest * 1.1
        if (
            not usual_elements
            or is_prompt
            or not (is_largest_yet or self._report_budget.has_tokens())
        ):
            return None
        self._report_budget.spend(not is_largest_yet)
        self._reports += 1
        series.largest = max(series.largest, shapes[name].numel())
        if series.line is None:
            series.line = _line_by(find_line) or ""
        report = {
            "id": self._reports,
            "step": step,
            "batch": batch,
            "name": name,
            "shape": list(shapes[name]),
            "usual_shape": usual_shape,
            "usual_elements": usual_elements,
            "line": series.line or None,
        }
        series.reported = [*series.reported[1 - _MAX_REPORTED :], report]
        return report

    def _close_finished(self, current: _Series) -> None:
        steps = self._tracker.steps
        for entry in self._open.copy():
            report, series, last_batch = entry
            has_trained = 0 < report["step"] <= steps
            has_moved_on = series is not current and not (report["step"] and steps)
            if has_trained or has_moved_on or series.count >= last_batch:
                self._open.remove(entry)
                self._send(report, ended_ago=0.0)

    def _review(self, series: _Series, find_line: FindLine) -> None:
        """Updates the usual sizes, and corrects earlier reports if those sizes have risen."""
        count = series.count
        series.next_review = count + (1 if count < _FIRST_REVIEW else min(count // 2, _WINDOW // 2))
        del series.recent[:-_WINDOW]
        if not (series.varies or series.reported or count <= _FIRST_REVIEW):
            return
        series.varies = False
        usual = {name: series.usual(name) for name in series.recent[-1][2]}
        series.limits = {name: _MIN_RATIO * size for name, (_, size) in usual.items() if size}
        series.first_limit = next(iter(series.limits.values()), float("inf"))
        for report in series.reported:
            shape, size = usual.get(report["name"], ([], 0))
            if size > 1.1 * report["usual_elements"]:
                report.update(usual_shape=shape, usual_elements=size)
                self._send(report)
        if count == _FIRST_REVIEW:
            self._report_first_batches(series, find_line)

    def _report_first_batches(self, series: _Series, find_line: FindLine) -> None:
        """The first batches came before any usual size was known, so they are judged late."""
        now = monotonic()
        for index, (began, step, shapes) in enumerate(series.recent[:_MIN_BATCHES]):
            if (report := self._new_report(series, shapes, step, index + 1, find_line)) is not None:
                self._send(
                    report, began_ago=now - began, ended_ago=now - series.recent[index + 2][0]
                )

    def _send(self, report: dict[str, Any], **times: float) -> None:
        """As a mark, so that the watcher reads the peak so far."""
        name = report["name"].lstrip("0123456789")[:64]
        fields = {**report, **times, "name": name or None}
        fields["step"] = report["step"] if self._tracker.steps else 0
        self._tracker.send_now("mark", large_input=fields)


def _line_by(find_line: FindLine) -> str | None:
    try:
        from ..census.clues import input_lines

        return find_line(input_lines, sys._getframe())
    except Exception as error:  # the input is still worth reporting without its line
        reraise_if_from_job(error)
        return None
