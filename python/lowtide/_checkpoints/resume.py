"""Resumes from the newest checkpoint that is not damaged."""

import contextlib
import errno
from dataclasses import dataclass, field
from typing import Any

from lowtide import _core
from lowtide._distributed import resuming
from lowtide._distributed.rank_group import RankGroup
from lowtide._distributed.resuming import RankPosition
from lowtide._errors import CorruptError, FormatError, MismatchError
from lowtide._io.loading.api import read_state
from lowtide._io.loading.into_any import plan_load
from lowtide._io.loading.load_plan import OVERWRITTEN, UNCHANGED, LoadPlan
from lowtide._io.loading.parts import CheckpointParts
from lowtide._io.parts_format import INFO_KEY
from lowtide._io.progress import progress_bar
from lowtide._phase import phase
from lowtide._runtime import world_size
from lowtide._state import rng_state
from lowtide._state.tensor_info import CPU


@dataclass
class ResumeAttempts:
    """Tries checkpoints in turn, reading each only once. A damaged one may overwrite part of the
    state, but the next one that fits overwrites all of it."""

    folder: _core.CheckpointFolder
    state: Any
    ranks: RankGroup
    position: RankPosition
    strict: bool
    rng: bool
    tried: set[int] = field(default_factory=set)
    failures: list[str] = field(default_factory=list)
    has_overwritten: bool = False

    def try_step(self, step: int) -> bool:
        self.tried.add(step)
        try:
            with phase("load"), progress_bar(f"resuming step {step}") as progress:
                self._read(step, progress)
        except (CorruptError, FormatError) as error:
            self.failures.append(str(error).removesuffix(OVERWRITTEN).removesuffix(UNCHANGED))
        except MismatchError as error:
            if not self.has_overwritten:
                raise
            outcome = f"it has partly overwritten the state, and step {step} does not fit"
            raise CorruptError(f"{self.failures[-1]}; {outcome}") from error
        except OSError as error:
            if error.errno not in (errno.EIO, errno.ENOENT):
                raise
            self.failures.append(str(error))
        else:
            return True
        return False

    def _read(self, step: int, progress: _core.ProgressMeter) -> None:
        path = self.folder.path_of(step)
        ranks, position, state = self.ranks, self.position, self.state
        with contextlib.ExitStack() as stack:
            with ranks.sharing_errors():
                files = _core.open_step(progress, self.folder, step)
                stack.callback(files.close)
                saved = read_state(files, progress, CPU, weights_only=True)
                info = saved.pop(INFO_KEY)
                if info["step"] != step:
                    raise FormatError(f"{path} has been renamed: it holds step {info['step']}")
                generators = info["generators"]
                if has_parts := files.has_parts():
                    parts = CheckpointParts(files, info, progress)
                    saved, generators = resuming.state_for_position(
                        ranks, position, parts, saved, info, state
                    )
                size = position.size if has_parts else world_size()
                is_resized, loaders = size != info.get("ranks", size), list[str]()
                if is_resized:
                    saved, loaders = resuming.without_loaders(saved, state)
                named = {**saved, INFO_KEY: {"generators": generators}}
                plan = LoadPlan(path, named, progress, strict=self.strict)
                generators = plan.new_state(generators)
                plan_load(plan, state, saved)
                # Without `strict`, the next checkpoint might not overwrite all that this one does.
                plan.check(verify_first=not self.strict)
            self.has_overwritten |= any(ranks.all_gather(plan.fills_live_tensors))
            with ranks.sharing_errors():
                plan.read()
            with ranks.sharing_errors():
                plan.finish()
                if self.rng:
                    rng_state.set_global_states(generators)
                if is_resized and position.rank == 0:
                    resuming.warn_of_resizing(info, size, loaders)
