"""The public `Checkpoints` class."""

import contextlib
import errno
import functools
import operator
import secrets
import threading
import weakref
from collections.abc import Callable, Mapping, MutableMapping
from pathlib import Path
from typing import Any, ClassVar, Literal, NoReturn

import torch.distributed as dist
from torch.nn import Module
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from lowtide import _core
from lowtide._checkpoints import early_refusals
from lowtide._checkpoints.epoch_counter import epoch_counters
from lowtide._checkpoints.pruning import finish_pruning
from lowtide._checkpoints.resume import ResumeAttempts
from lowtide._checkpoints.snapshots import check_can_be_saved, snapshot_of
from lowtide._distributed.arrival_check import ArrivalCheck, check_same_call
from lowtide._distributed.rank_generators import saver_info
from lowtide._distributed.rank_group import RankGroup, not_shared_error
from lowtide._distributed.saving import save_on_all_ranks
from lowtide._errors import CorruptError, Error, UsageError, join_truncated, warn
from lowtide._io.arguments import StrPath, as_path, real_path
from lowtide._io.loading.state_dicts import refuse_state_dicts
from lowtide._io.loading.unpickling import check_resumable
from lowtide._io.parts_format import INFO_KEY
from lowtide._io.progress import progress_bar, silent_progress
from lowtide._io.saving import collect, plan
from lowtide._io.saving.api import stream_and_commit
from lowtide._phase import phase
from lowtide._runtime import has_more_ranks_than, is_distributed, world_size
from lowtide._state import dtensors, rng_state, trees
from lowtide._state.loaders import api as loaders


class Checkpoints:
    """A folder of checkpoints, each of which is committed whole or not at all.

    A folder belongs to one job, and to those that resume it. Any other job's save is refused,
    and its checkpoint is left in a new folder beside this one.

    Args:
        directory: It is created when it is first needed.
        keep: How many good checkpoints stay after a save. None keeps all.
        group: The ranks that save and resume together. By default they are all those of
            `torch.distributed`, if it is initialised. False is for this process alone.
        read_only: This job only loads from the folder, though it may train.
    """

    _writable: ClassVar["weakref.WeakSet[Checkpoints]"] = weakref.WeakSet()
    _last_saves: ClassVar = early_refusals.LastSaves()

    def __init__(
        self,
        directory: StrPath,
        *,
        keep: int | None = 3,
        group: "dist.ProcessGroup | Literal[False] | None" = None,
        read_only: bool = False,
    ) -> None:
        if not (group is None or group is False or isinstance(group, dist.ProcessGroup)):
            raise UsageError(f"group must be a process group of this rank, or False, not {group!r}")
        if keep is not None and not 1 <= operator.index(keep) < 2**63:
            raise UsageError(f"keep must be at least 1, or None to keep all, not {keep}")
        self._directory = as_path(directory).absolute()
        self._folder = _core.CheckpointFolder(self._directory, keep)
        self._lock = threading.RLock()
        self._group = group
        self._arrival_check = ArrivalCheck()
        self._read_only = read_only
        self._has_resumed = False
        self._spare_suffix = f"-refused-{secrets.token_hex(4)}"
        if not read_only:
            self._writable.add(self)

    def save(self, step: int, state: Mapping[str, Any]) -> Path:
        """Saves `state` and the random generators after `step` completed steps, then prunes.

        Its values can be modules, optimizers and anything else with a `state_dict()`, random
        generators, tensors and everyday values. Returns the checkpoint's file. Under
        `torch.distributed` every rank calls it, and an error on one is raised on all.
        """
        if self._read_only:
            raise UsageError(f"cannot save in {self._directory}, which was opened read_only")
        with phase("save"), self._lock, progress_bar(f"saving step {step}") as progress:
            ranks, job = self._join_ranks(f"save step {step}", state)
            with ranks.sharing_errors():
                step = _checked_step(step)
                path = self._folder.path_of(step)
                _check_state(state)
                is_before_training = step == 0 and bool(trees.instances_in(state, Optimizer))
                for loader in _loaders_in(state):
                    loader.before_save(epoch_counters(state), is_before_training=is_before_training)
                snapshot = snapshot_of(state)
                owners = [self, *trees.instances_in(state, Module, Optimizer)]
            write = functools.partial(_write, step, snapshot, ranks, job, progress)
            try:
                with ranks.sharing_errors():
                    self._last_saves.check(path, step, owners, has_resumed=self._has_resumed)
                write(self._folder)
            except UsageError as refusal:
                self._keep_refused(refusal, step, ranks, write)
            self._last_saves.note(path, owners)
        return path

    def _keep_refused(
        self,
        refusal: UsageError,
        step: int,
        ranks: RankGroup,
        write: Callable[[_core.CheckpointFolder], None],
    ) -> NoReturn:
        """The error ends most jobs, so the work since their last save goes to a spare folder."""
        spare = Path(str(real_path(self._directory)) + ranks.broadcast(self._spare_suffix))
        try:
            write(_core.CheckpointFolder(spare, 1))
        except (Error, OSError):
            with contextlib.suppress(OSError):
                spare.rmdir()
            raise refusal from None
        raise UsageError(f"{refusal}. Step {step} is saved in {spare} instead") from None

    def resume(
        self,
        state: MutableMapping[str, Any],
        *,
        step: int | None = None,
        strict: bool = True,
        rng: bool = True,
        verify_first: bool = True,
    ) -> int | None:
        """Fills `state` in place from the newest good checkpoint, and returns its step.

        Args:
            state: A dict like the one that was saved. Its plain values are replaced.
            step: Resume from exactly this step.
            strict: If false, names that only one side has are skipped, and listed in a warning.
            rng: Whether to restore the generators of Python, NumPy and torch.
            verify_first: If false, the file is read once, and a failure may leave `state`
                overwritten.

        Returns:
            The number of completed steps, or None if nothing has been saved.

        Raises:
            CorruptError: No checkpoint is good.
            MismatchError: Names or shapes differ between the checkpoint and `state`.
            FileNotFoundError: There is no checkpoint of `step`.
        """
        with self._lock:
            ranks, job = self._join_ranks("resume", state)
            with ranks.sharing_errors():
                _check_state(state)
                refuse_state_dicts(state)
                step = None if step is None else _checked_step(step)
                if not self._read_only:
                    check_can_be_saved(state)
                    early_refusals.check_can_write(self._folder, state)
            ranks.check_same("resuming different steps", step)
            steps = self._steps(ranks)
            if step is not None and step not in steps:
                others = join_truncated(list(map(str, steps))) or "none"
                message = f"there is no step {step} in {self._directory}; it has {others}"
                raise FileNotFoundError(errno.ENOENT, message)

            wanted = None if step is None else [step]
            attempts = ResumeAttempts(
                self._folder, state, ranks, job, strict=strict, rng=rng, verify_first=verify_first
            )
            while untried := [s for s in wanted or steps if s not in attempts.tried]:
                if attempts.try_step(untried[0]):
                    self._begin_job(untried[0], steps, state, job)
                    for failed, failure in attempts.failures.items():
                        if failed > untried[0]:  # an older one was pruned by a live job
                            warn(f"resumed from step {untried[0]}, skipping a newer: {failure}")
                    return untried[0]
                steps = self._steps(ranks)  # a live job may have committed and pruned meanwhile
            if not attempts.failures:
                self._begin_job(None, steps, state, job)
                return None
        which = "no checkpoint" if step is None else f"no checkpoint of step {step}"
        outcome = (
            ", and the state is partly overwritten"
            if attempts.has_overwritten
            else ", and nothing was changed"
        )
        failures = join_truncated(list(attempts.failures.values()), "\n  ")
        raise CorruptError(f"{which} in {self._directory} is good{outcome}:\n  {failures}")

    def _begin_job(self, step: int | None, steps: list[int], state: Any, job: RankGroup) -> None:
        """From now on, this process continues the job that saved `step`, or is a new job."""
        if self._read_only:
            return
        for loader in _loaders_in(state):
            loader.count_loops_from(epoch_counters(state))
        directory = self._directory
        self._has_resumed = True
        self._last_saves.forget(directory)
        if step is None:
            self._folder.start_afresh()
        else:
            self._folder.resumed_from(step, steps)

        def check() -> None:
            folder = _core.CheckpointFolder(directory, None)
            if step is None:
                folder.claim(silent_progress())
            elif all(other._directory == directory for other in Checkpoints._writable):
                folder.check_unclaimed()  # a job with a second folder may mean to save there

        if job.rank == 0 and not has_more_ranks_than(job.size):  # another rank may be the saver
            early_refusals.at_first_step(state, directory, check)

    def _join_ranks(self, action: str, state: Any) -> tuple[RankGroup, RankGroup]:
        """The ranks that take part in this call, and all those that were meant to."""
        ranks = RankGroup(self._group or None)
        if self._group is None and is_distributed():
            ranks = RankGroup(dist.group.WORLD)
            can_run_alone = functools.cache(lambda: not dtensors.seems_sharded(state))
            call = f"{action} in {self._directory}"
            if ranks.size > 1 and not self._arrival_check.wait_for_all(call, can_run_alone):
                return RankGroup(), ranks
        check_same_call(ranks, f"{action.split()[0]} in {self._directory.name}")
        return ranks, ranks

    def _steps(self, ranks: RankGroup) -> list[int]:
        """The saved steps, newest first. Raises unless every rank sees the same ones."""
        for _ in range(2):  # another writer may commit between two ranks' listings
            with ranks.sharing_errors():
                steps = self._folder.steps()
            if all(others == steps for others in ranks.all_gather(steps)):
                return steps
        raise not_shared_error(self._directory)


def _write(
    step: int,
    snapshot: Any,
    ranks: RankGroup,
    job: RankGroup,
    progress: _core.ProgressMeter,
    folder: _core.CheckpointFolder,
) -> None:
    if ranks.size > 1 or (ranks.group is not None and _has_dtensors(snapshot)):
        save_on_all_ranks(ranks, folder, step, snapshot, progress)
    elif job.rank > 0:
        warn(f"rank {job.rank} came late, so step {step} lacks its own state")
    else:
        check_resumable(snapshot)
        info = {"step": step, "generators": rng_state.global_states(), "ranks": world_size()}
        info = snapshot.get(INFO_KEY, {}) | info | saver_info()
        records = plan.torch_records(collect.nested_state(snapshot | {INFO_KEY: info}))
        listing = plan.zip_listing(records)
        stream_and_commit(records, _core.begin_step(progress, folder, step, listing))
    finish_pruning(folder, ranks, progress)


def _loaders_in(state: Any) -> list[loaders.LoaderState]:
    return list(map(loaders.adapter_of, trees.instances_in(state, DataLoader)))


def _has_dtensors(snapshot: Any) -> bool:
    return any(dtensors.is_dtensor(leaf) for _, leaf in trees.leaves(snapshot, ""))


def _checked_step(step: int) -> int:
    if isinstance(step, bool) or not hasattr(step, "__index__"):
        raise TypeError(f"step must be an int, not {type(step).__name__}")
    if not 0 <= operator.index(step) < 2**63:
        raise UsageError(f"step counts completed steps, so it cannot be {step}")
    return operator.index(step)


def _check_state(state: Any) -> None:
    if not isinstance(state, Mapping):
        kind = type(state).__name__
        raise TypeError(f"state must be a dict such as {{'model': model}}, not a {kind}")
    if INFO_KEY in state:
        raise UsageError(f"the key {INFO_KEY!r} is lowtide's own")
