"""Resumes from the newest checkpoint that is not damaged, also on another number of ranks."""

import contextlib
import errno
import functools
from dataclasses import dataclass, field
from typing import Any

from lowtide import _core
from lowtide._checkpoints.epoch_counter import may_hold_the_epoch
from lowtide._checkpoints.rank_change import LiveState, RankChange
from lowtide._distributed import own_folders
from lowtide._distributed.rank_group import RankGroup
from lowtide._errors import CorruptError, FormatError, MismatchError
from lowtide._io.loading.api import CheckpointParts, read_state
from lowtide._io.loading.into_any import plan_load
from lowtide._io.loading.load_plan import LoadPlan
from lowtide._io.loading.transaction import OVERWRITTEN, UNCHANGED
from lowtide._io.parts_format import INFO_KEY
from lowtide._io.progress import progress_bar
from lowtide._phase import phase
from lowtide._state import CPU, rng_state
from lowtide._state.loaders import hooks

# At import, which is the first use of `Checkpoints`: a new job may never call `resume`.
hooks.start_tracking()


@dataclass
class ResumeAttempts:
    """Tries checkpoints in turn. Without `verify_first` a damaged one may overwrite part of the
    state, but the next one that fits overwrites all of it."""

    folder: _core.CheckpointFolder
    state: Any
    ranks: RankGroup
    job: RankGroup  # differs from `ranks` on a rank that runs alone after a failed arrival check
    strict: bool
    rng: bool
    verify_first: bool = True
    tried: set[int] = field(default_factory=set)
    failures: dict[int, str] = field(default_factory=dict)  # by step, in the order of the attempts
    has_overwritten: bool = False

    def __post_init__(self) -> None:
        self._live = LiveState(self.state, self.ranks)
        if self.job.size == 1:
            own_folders.announce(self.folder.path_of(0).parent)

    def try_step(self, step: int) -> bool:
        self.tried.add(step)
        try:
            with phase("load"), progress_bar(f"resuming step {step}") as progress:
                self._read(step, progress)
        except (CorruptError, FormatError) as error:
            self.failures[step] = str(error).removesuffix(OVERWRITTEN).removesuffix(UNCHANGED)
        except MismatchError as error:
            if not self.has_overwritten:
                raise
            outcome = f"it has partly overwritten the state, and step {step} does not fit"
            raise CorruptError(f"{list(self.failures.values())[-1]}; {outcome}") from error
        except OSError as error:
            if error.errno not in (errno.EIO, errno.ENOENT, errno.ESTALE):
                raise
            self.failures[step] = str(error)
        else:
            # `step // len(loader)` is the next epoch already, and an empty loop would lose it.
            if self._live.loaders and not may_hold_the_epoch(self.state, step):
                for loader in self._live.loaders.values():
                    loader.skip_empty_loop()
            return True
        return False

    def _read(self, step: int, progress: _core.ProgressMeter) -> None:
        path = self.folder.path_of(step)
        ranks, state = self.ranks, self.state
        with contextlib.ExitStack() as stack:
            with ranks.sharing_errors():
                files = _core.open_step(progress, self.folder, step)
                stack.callback(files.close)
                saved = read_state(files, progress, CPU, weights_only=True)
                info = saved[INFO_KEY]
                if info["step"] != step:
                    raise FormatError(f"{path} has been renamed: it holds step {info['step']}")
                generators = info["generators"]
                if has_parts := files.has_parts():
                    parts = CheckpointParts(files, info, progress)
                    saved, generators = self._state_of_this_rank(parts, saved, info)
                change = RankChange(self._live, self.job, info, has_parts=has_parts)
                saved = change.fit_loaders(saved)
                named = {**saved, INFO_KEY: saved.get(INFO_KEY, {}) | {"generators": generators}}
                plan = LoadPlan(path, named, progress, strict=self.strict)
                generators = plan.new_state(generators)
                plan_load(plan, state, named)
                if self.rng:
                    undo = functools.partial(rng_state.set_global_states, rng_state.global_states())
                    plan.add_step(lambda: change.set_global_states(generators), undo=undo)
                plan.add_step(change.finish, undo=self._live.undoer())
            # Without `strict`, the next checkpoint might not overwrite all that this one does.
            verify_first = self.verify_first or not self.strict
            try:
                plan.execute(verify_first=verify_first, together=ranks.sharing_errors)
            finally:
                self.has_overwritten |= plan.has_overwritten

    def _state_of_this_rank(self, parts: CheckpointParts, saved: Any, info: Any) -> tuple[Any, Any]:
        """Returns this rank's saved state and generators, given rank 0's."""
        if self.ranks.size < self.job.size:  # no other rank will report damage in its own part
            for rank in range(1, min(info["ranks"], self.job.size)):
                parts.verify_rank_part(rank)
        generators = info["generators"]
        if 0 < self.job.rank < info["ranks"]:
            saved, generators = parts.state_of_rank(self.job.rank, saved)
        return parts.resolve(saved), generators
