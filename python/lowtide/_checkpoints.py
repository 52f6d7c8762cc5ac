"""`Checkpoints`."""

import contextlib
import errno
import operator
import threading
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

from lowtide import _core, _errors, _generators, _pickling, _tensors, _trees, _writing
from lowtide._arguments import StrPath, as_path
from lowtide._errors import CorruptError, FormatError, MismatchError, UsageError
from lowtide._filling import OVERWRITTEN, UNCHANGED, Filling
from lowtide._load import OWN_KEY, read_state
from lowtide._phase import phase
from lowtide._progress import ticking
from lowtide._resumable import check_resumable
from lowtide._stateful import state_of
from lowtide._targets import fill


class Checkpoints:
    """A folder of checkpoints, each of which is committed whole or not at all.

    Args:
        directory: It is made by the first save.
        keep: How many good checkpoints stay after a save. None keeps all.
    """

    def __init__(self, directory: StrPath, *, keep: int | None = 3) -> None:
        if keep is not None and not 1 <= operator.index(keep) < 2**63:
            raise UsageError(f"keep must be at least 1, or None to keep all, not {keep}")
        self._directory = as_path(directory).absolute()
        self._folder = _core.CheckpointFolder(self._directory, keep)
        self._lock = threading.RLock()

    def save(self, step: int, state: Mapping[str, Any]) -> Path:
        """Saves `state` and the random generators after `step` completed steps, then prunes.

        Its values are modules, optimizers and anything else with a `state_dict()`, random
        generators, tensors and plain data. Returns the checkpoint's file.
        """
        step = _checked_step(step)
        _check_state(state)
        with phase("save"), self._lock, ticking(f"saving step {step}") as ticker:
            snapshot = _trees.mapped(dict(state), state_of)
            check_resumable(snapshot)
            snapshot[OWN_KEY] = {"step": step, "generators": _generators.global_states()}
            records = _writing.torch_records(_pickling.pickled(snapshot))
            listing = _writing.zip_listing(records)
            _writing.write(_core.begin_step(ticker, self._folder, step, listing), records)
        return self._folder.path_of(step)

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
        _check_state(state)
        with self._lock:
            wanted = None if step is None else self._existing(_checked_step(step))
            attempts = _Attempts(self._folder, state, strict=strict, rng=rng)
            # Listed afresh each time, since another writer may commit and prune meanwhile.
            while untried := [s for s in wanted or self._folder.steps() if s not in attempts.tried]:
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

    def _existing(self, step: int) -> list[int]:
        if step not in (steps := self._folder.steps()):
            others = _errors.some_of(list(map(str, steps))) or "none"
            message = f"there is no step {step} in {self._directory}; it has {others}"
            raise FileNotFoundError(errno.ENOENT, message)
        return [step]


class _Attempts:
    """Tries checkpoints in turn. Each is read once, and one that fits overwrites all that a damaged
    one has left."""

    def __init__(
        self, folder: _core.CheckpointFolder, state: Any, *, strict: bool, rng: bool
    ) -> None:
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
        with contextlib.closing(_core.open_step(ticker, self._folder, step)) as files:
            saved = read_state(files, ticker, _tensors.CPU, weights_only=True)
            filling = Filling(path, dict(saved), ticker, strict=self._strict)
            own = filling.new(saved.pop(OWN_KEY))
            if own["step"] != step:
                raise FormatError(f"{path} has been renamed: it holds step {own['step']}")
            fill(filling, self._state, saved)
            try:
                # Without `strict`, the next one might not overwrite all that this one did.
                filling.finish(verify_first=not self._strict)
            finally:
                self.has_overwritten |= filling.has_overwritten
        if self._rng:
            _generators.set_global_states(own["generators"])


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
