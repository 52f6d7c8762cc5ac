"""One rescue: the framework's checkpoint if there is a framework, and otherwise plain files."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..environment import read_rank
from . import averages, writing
from .frameworks.base import Framework, Ranks, replaced
from .moment import Moment
from .parts import ObstacleError, OtherParts, Part, trained_parts
from .progress import Progress
from .shards import ShardGatherer
from .training_state import TrainingState
from .variables import find_variables

_MAX_FILES = 120  # so that the list of files fits in one message
_MAX_OMISSIONS = 20
_ESSENTIAL_ROLES = ("model", "parameters", "optimizer")
_MAY_BE_SHARDED = (*_ESSENTIAL_ROLES, "ema")


class Save:
    def __init__(
        self, state: TrainingState, progress: Progress, moment: Moment, started: float
    ) -> None:
        self._started = started
        self._state = state
        self._progress = progress
        self._moment = moment
        self._backups: list[averages.Copy] = []  # hold the trained weights, during a swap
        self._spare: list[averages.Copy] = []  # backups that are only a temporary copy
        self._files: list[dict[str, object]] = []
        self._omissions: list[dict[str, object]] = []
        self.report: dict[str, object] = {"files": self._files, "omissions": self._omissions}

    def find_obstacle(self) -> str | None:
        """Why the state must not be saved at this moment. Call it before `run`."""
        moment = self._moment
        if moment.obstacle or not (changed := self._progress.changed_weights()):
            return moment.obstacle
        variables = find_variables(moment.frames, max_depth=5)  # as deep as a Trainer's callbacks
        copies = averages.find_copies(variables, *self._state.models_and_weights())
        swapped_in = [copy for copy in copies if averages.is_swapped_in(copy, changed)]
        swapped_in = [c for c in swapped_in if not averages.is_alias(c) or _is_named_average(c)]
        # Half way through an exchange, the average has the trained values of only some weights.
        sampled = self._progress.sampled_weights()
        backups = averages.find_backups(changed, [c for c in copies if c.has_values(sampled)])
        if backups and (swapped_in or not moment.is_boundary):
            self._backups, self._spare = backups, backups if swapped_in else []
            return None
        is_swapping = swapped_in or averages.find_backups(changed, copies)
        is_usual = moment.is_boundary or (self._progress.edits_weights and not is_swapping)
        return None if is_usual else "swapped"

    def run(
        self, folder: str, framework: Framework | None, ranks: Ranks, *, adds_plain_files: bool
    ) -> None:
        """`adds_plain_files`: the model, optimizer and scheduler, beside a framework's files."""
        moment = self._moment
        self.report.update(
            rewound=moment.is_rewound,
            unswapped=bool(self._backups),
            before_bookkeeping=moment.is_before_bookkeeping,
        )
        with self._as_after_last_update():
            if moment.is_fatal:  # a tensor that is not contiguous is copied through the GPU
                self._state.drop_gradients()
                moment.release_activations()
            self._share_orders()
            checkpoint = self._save_checkpoint(framework, ranks) if framework else None
            if checkpoint is None or framework is None or framework.loses_steps:
                self._save_plain(folder, ranks, is_complete=True, framework=framework)
            elif adds_plain_files and not (
                self._state.is_mostly_frozen() or self._state.is_sharded()
            ):
                try:
                    self._save_plain(folder, ranks, is_complete=False, framework=framework)
                except Exception as error:
                    self._omit("model", error)

    @contextmanager
    def _as_after_last_update(self) -> Iterator[None]:
        torch = sys.modules["torch"]
        with torch.inference_mode(False), torch.no_grad(), ExitStack() as undo:
            self._state.reshard()
            for backup in self._backups:
                backup.exchange()
                undo.callback(backup.exchange)
            if self._moment.is_rewound or self._moment.is_in_step:
                undo.callback(self._progress.generators.rewind())
            yield

    def _share_orders(self) -> None:
        for known in self._progress.passes.values():
            note = known.order and writing.import_from_package(
                "_state.loaders.adoption", "note_order"
            )
            if note and (iterator := known.iterator()) is not None:
                note(iterator, known.order)

    def _save_checkpoint(self, framework: Framework, ranks: Ranks) -> dict[str, object] | None:
        try:
            if self._moment.is_before_bookkeeping:
                raise ObstacleError("after-update")
            is_alone = ranks.size > 1 and not ranks.are_together
            if is_alone and (ranks.rank > 0 or not ranks.are_replicas):
                raise ObstacleError("ranks-apart")
            with ExitStack() as stack:
                if is_alone:  # a replica has all of the state, and must not wait for the others
                    stack.enter_context(
                        replaced(sys.modules["torch.distributed"], barrier=_no_wait)
                    )
                path, is_kept = framework.save(self._moment, ranks)
        except Exception as error:
            if not isinstance(error, ObstacleError):
                ranks.give_up()
            self._omit("checkpoint", error)
            return None
        checkpoint: dict[str, object] = {
            "framework": framework.name,
            "path": os.path.abspath(path) if "://" not in path else path,
            "bytes": writing.size_of(path),
            "kept": is_kept,
        }
        if ranks.rank == 0:
            self.report["checkpoint"] = checkpoint
        return checkpoint

    def _save_plain(
        self, folder: str, ranks: Ranks, *, is_complete: bool, framework: Framework | None
    ) -> None:
        state = self._state
        parts = trained_parts(state)
        if not parts:
            raise LookupError("no module or optimizer holds the trained weights")
        gatherer = None
        if state.is_sharded():
            if not state.can_be_gathered():
                raise ObstacleError("sharded")
            if not ranks.are_together:
                raise ObstacleError("ranks-apart")
            gatherer = ShardGatherer()
        own: list[Part] = []
        known = framework.other_parts() if framework else None
        if is_complete and known is not None:
            parts += known
        elif is_complete:
            try:
                others = OtherParts(state, self._progress, self._moment)
                own = others.own() if ranks.writes_weights or not framework else []
                parts += others.common(self._spare)
            except Exception as error:  # the weights are still worth saving
                self._omit("the rest of the state", error)
        if not (ranks.writes_weights or gatherer):
            parts = []
        if not parts and not own:
            return
        with self._subfolder_of(folder) as (path, subfolder):
            for part in (*parts, *own)[:_MAX_FILES]:
                self._save_part(part, path, subfolder, gatherer, ranks)
        for part in (*parts, *own)[_MAX_FILES:]:
            self._omit(part.variable or part.role, OverflowError("there are too many files"))

    def _save_part(
        self, part: Part, path: str, subfolder: str, gatherer: ShardGatherer | None, ranks: Ranks
    ) -> None:
        stem = part.stem or part.role
        number = 1 + sum(os.path.exists(os.path.join(path, name)) for name in _names_for(stem))
        name = _names_for(stem)[number - 1]
        file, form = os.path.join(path, name), part.form
        try:
            if gatherer and part.role in _MAY_BE_SHARDED:
                gatherer.save(part.read(), lambda whole: writing.save_file(whole, file))
                form = "in-place"
            elif ranks.writes_weights or form != "state-dict":
                writing.save_file(part.read(), file)
        except Exception as error:
            if part.role in _ESSENTIAL_ROLES and not _is_unconsolidated(error):
                raise
            self._omit(part.variable or part.role, error)
        if os.path.exists(file):
            self._files.append(
                {
                    "name": os.path.join(subfolder, name),
                    "role": part.role,
                    "class": part.kind[:200],
                    "bytes": os.path.getsize(file),
                    "form": form,
                    "variable": part.variable and part.variable[:100],
                }
            )

    @contextmanager
    def _subfolder_of(self, folder: str) -> Iterator[tuple[str, str]]:
        """Yields where to write, and the name under `folder` that those files will have."""
        rank = read_rank()
        subfolder = "" if rank is None else f"rank-{rank}"
        path = os.path.normpath(os.path.join(folder, subfolder))
        if os.path.isdir(path) and os.path.getmtime(path) < self._started:  # an earlier attempt's
            writing.remove(new := f"{path}.part")
            os.mkdir(new)
            try:
                yield new, subfolder
                writing.swap_folders(new, path)
            except BaseException:
                self._files.clear()
                writing.remove(new)
                raise
            return
        try:
            os.makedirs(path)
        except FileExistsError:  # another trainer has it, as in a hyperparameter search
            subfolder = f"process-{os.getpid()}"
            os.makedirs(path := os.path.join(folder, subfolder), exist_ok=True)
        yield path, subfolder

    def _omit(self, what: str, error: Exception) -> None:
        if len(self._omissions) < _MAX_OMISSIONS:
            self._omissions.append({"what": what[:100], **describe_failure(error, "error")})


def describe_failure(error: Exception, key: str) -> dict[str, object]:
    if isinstance(error, ObstacleError):
        return {"obstacle": error.args[0]}
    return {key: f"{type(error).__name__}: {error}"[:300]}


def _names_for(stem: str) -> list[str]:
    return [f"{stem}.pt", *(f"{stem}-{number}.pt" for number in range(2, _MAX_FILES + 1))]


def _is_named_average(copy: averages.Copy) -> bool:
    """A swap by `weight.data = average` makes the average look like a `state_dict()`."""
    return bool(averages.AVERAGE_NAME.search(copy.variable))


def _is_unconsolidated(error: Exception) -> bool:
    return "consolidate" in str(error)  # ZeroRedundancyOptimizer's refusal


def _no_wait(*_: object, **__: object) -> None:
    pass
