"""`Checkpoints`."""

import contextlib
import errno
import functools
import operator
import threading
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any, Literal

import torch.distributed as dist

from lowtide import _core, _dtensors, _errors, _generators, _pickling, _tensors, _trees, _writing
from lowtide._arguments import StrPath, as_path
from lowtide._errors import CorruptError, FormatError, MismatchError, UsageError
from lowtide._filling import OVERWRITTEN, UNCHANGED, Filling
from lowtide._load import OWN_KEY, read_state
from lowtide._phase import phase
from lowtide._progress import ticking
from lowtide._ranks import resizing, resuming
from lowtide._ranks.parts import Parts
from lowtide._ranks.resuming import Seat
from lowtide._ranks.roll_call import RollCall, check_same_call
from lowtide._ranks.saving import save_together
from lowtide._ranks.team import Team
from lowtide._ranks.world import has_ranks, world_size
from lowtide._resumable import check_resumable
from lowtide._stateful import state_of
from lowtide._targets import fill


class Checkpoints:
    """A folder of checkpoints, each of which is committed whole or not at all.

    Args:
        directory: It is made by the first save.
        keep: How many good checkpoints stay after a save. None keeps all.
        group: The ranks that save and resume together. By default they are all those of
            `torch.distributed`, if it is initialised. False is for this process alone.
    """

    def __init__(
        self,
        directory: StrPath,
        *,
        keep: int | None = 3,
        group: "dist.ProcessGroup | Literal[False] | None" = None,
    ) -> None:
        if not (group is None or group is False or isinstance(group, dist.ProcessGroup)):
            raise UsageError(f"group must be a process group of this rank, or False, not {group!r}")
        if keep is not None and not 1 <= operator.index(keep) < 2**63:
            raise UsageError(f"keep must be at least 1, or None to keep all, not {keep}")
        self._directory = as_path(directory).absolute()
        self._folder = _core.CheckpointFolder(self._directory, keep)
        self._lock = threading.RLock()
        self._group = group
        self._roll_call = RollCall()

    def save(self, step: int, state: Mapping[str, Any]) -> Path:
        """Saves `state` and the random generators after `step` completed steps, then prunes.

        Its values are modules, optimizers and anything else with a `state_dict()`, random
        generators, tensors and plain data. Returns the checkpoint's file. Under
        `torch.distributed` every rank calls it, and an error on one is raised on all.
        """
        with phase("save"), self._lock, ticking(f"saving step {step}") as ticker:
            team, seat = self._meet(f"save step {step}", state)
            with team.agreeing():
                step = _checked_step(step)
                _check_state(state)
                snapshot = _trees.mapped(dict(state), state_of)
            if team.size > 1 or (team.group is not None and _has_dtensors(snapshot)):
                save_together(team, self._folder, step, snapshot, ticker)
            elif seat.rank == 0:
                self._save_alone(step, snapshot, ticker)
            else:
                _errors.warn(f"rank {seat.rank} came late, so step {step} lacks its own state")
        return self._folder.path_of(step)

    def _save_alone(self, step: int, snapshot: dict[str, Any], ticker: _core.Ticker) -> None:
        check_resumable(snapshot)
        generators = _generators.global_states()
        snapshot[OWN_KEY] = {"step": step, "generators": generators, "ranks": world_size()}
        records = _writing.torch_records(_pickling.pickled(snapshot))
        listing = _writing.zip_listing(records)
        _writing.write(_core.begin_step(ticker, self._folder, step, listing), records)

    def resume(
        self,
        state: MutableMapping[str, Any],
        *,
        step: int | None = None,
        strict: bool = True,
        rng: bool = True,
    ) -> int | None:
        """Fills `state` in place from the newest good checkpoint, and returns its step.

        Args:
            step: Take this one and no other.
            strict: If false, names that only one side has are passed over.
            rng: Whether to restore the generators of Python, NumPy and torch.

        Returns:
            None if nothing has been saved.
        """
        with self._lock:
            team, seat = self._meet("resume", state)
            with team.agreeing():
                _check_state(state)
                step = None if step is None else _checked_step(step)
            team.check_same("resuming different steps", step)

            def steps() -> list[int]:
                return resuming.steps_of_all(team, self._folder, self._directory)

            wanted = None if step is None else self._existing(step, steps())
            attempts = _Attempts(self._folder, state, team, seat, strict=strict, rng=rng)
            # Listed afresh each time, since another writer may commit and prune meanwhile.
            while untried := [s for s in wanted or steps() if s not in attempts.tried]:
                if attempts.succeeds_with(untried[0]):
                    self._folder.resumed_from(untried[0])
                    for failure in attempts.failures:
                        _errors.warn(f"resumed from step {untried[0]}, skipping a newer: {failure}")
                    return untried[0]
        if not attempts.failures:
            return None
        which = "no checkpoint" if step is None else f"no checkpoint of step {step}"
        outcome = ", and the state is partly overwritten" if attempts.has_overwritten else ""
        failures = _errors.some_of(attempts.failures, "\n  ")
        raise CorruptError(f"{which} in {self._directory} is good{outcome}:\n  {failures}")

    def _meet(self, action: str, state: Any) -> tuple[Team, Seat]:
        team = Team(self._group or None)
        if self._group is None and has_ranks():
            team = Team(dist.group.WORLD)
            can_do_alone = functools.cache(lambda: not _dtensors.seems_sharded(state))
            occasion = f"{action} in {self._directory}"
            if team.size > 1 and not self._roll_call.finds_everyone(occasion, can_do_alone):
                return Team(), Seat(team.rank, team.size)
        check_same_call(team, f"{action.split()[0]} in {self._directory.name}")
        return team, Seat(team.rank, team.size)

    def _existing(self, step: int, steps: list[int]) -> list[int]:
        if step not in steps:
            others = _errors.some_of(list(map(str, steps))) or "none"
            message = f"there is no step {step} in {self._directory}; it has {others}"
            raise FileNotFoundError(errno.ENOENT, message)
        return [step]


class _Attempts:
    """Tries checkpoints in turn. Each is read once, and one that fits overwrites all that a damaged
    one has left."""

    def __init__(
        self,
        folder: _core.CheckpointFolder,
        state: Any,
        team: Team,
        seat: Seat,
        *,
        strict: bool,
        rng: bool,
    ) -> None:
        self._team = team
        self._seat = seat
        self._folder = folder
        self._state = state
        self._strict = strict
        self._rng = rng
        self.tried: set[int] = set()
        self.failures: list[str] = []
        self.has_overwritten = False

    def succeeds_with(self, step: int) -> bool:
        self.tried.add(step)
        try:
            with phase("load"), ticking(f"resuming step {step}") as ticker:
                self._read(step, ticker)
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

    def _read(self, step: int, ticker: _core.Ticker) -> None:
        path = self._folder.path_of(step)
        team, seat, state = self._team, self._seat, self._state
        with contextlib.ExitStack() as stack:
            with team.agreeing():
                files = _core.open_step(ticker, self._folder, step)
                stack.callback(files.close)
                saved = read_state(files, ticker, _tensors.CPU, weights_only=True)
                own = saved.pop(OWN_KEY)
                if own["step"] != step:
                    raise FormatError(f"{path} has been renamed: it holds step {own['step']}")
                generators = own["generators"]
                if has_parts := files.has_parts():
                    parts = Parts(files, own, ticker)
                    saved, generators = resuming.share_of(team, seat, parts, saved, own, state)
                size = seat.size if has_parts else world_size()
                is_resized, loaders = size != own.get("ranks", size), list[str]()
                if is_resized:
                    saved, loaders = resizing.without_loaders(saved, state)
                named = {**saved, OWN_KEY: {"generators": generators}}
                filling = Filling(path, named, ticker, strict=self._strict)
                generators = filling.new(generators)
                fill(filling, state, saved)
                # Without `strict`, the next one might not overwrite all that this one did.
                filling.check(verify_first=not self._strict)
            self.has_overwritten |= any(team.gather(filling.fills_live_tensors))
            with team.agreeing():
                filling.read()
            with team.agreeing():
                filling.hand_over()
                if self._rng:
                    _generators.set_global_states(generators)
                if is_resized and seat.rank == 0:
                    resizing.warn_of_resizing(own, size, loaders)


def _has_dtensors(snapshot: Any) -> bool:
    return any(_dtensors.is_dtensor(leaf) for _, leaf in _trees.leaves(snapshot, ""))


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
    if OWN_KEY in state:
        raise UsageError(f"the key {OWN_KEY!r} is lowtide's own")
