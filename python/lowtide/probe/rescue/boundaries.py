"""Tells the gap between two steps from a backward in the middle of one, as in a GAN or SAM."""

from __future__ import annotations

import sys

_BACKWARDS_IN_A_STEP = 8  # with more since the last batch or epoch, no loader feeds the steps
_LONGEST_WAIT = 64  # backwards
_LONGEST_WAIT_AT_LAST = 2


class Boundaries:
    def __init__(self) -> None:
        self._backwards: int | None = None  # since the last sure boundary
        self._waited = 0
        self._has_updated = False

    def note(self, *, is_sure: bool) -> None:
        if is_sure:
            self._backwards = 0
        elif self._backwards is not None:
            self._backwards += 1

    def has_seen_a_loader(self) -> bool:
        return self._backwards is not None

    def forget_loaders(self) -> None:
        self._backwards = None

    def is_at_one(self, *, is_last_chance: bool) -> bool:
        """Ask after `note`, from when one is wanted."""
        if self._backwards == 0:
            return True
        if self._waited == 0:  # only now, since a hook costs a compiled optimizer its graph
            optimizers = sys.modules["torch.optim.optimizer"]
            optimizers.register_optimizer_step_post_hook(self._note_update)
        self._waited += 1
        has_loader = self._backwards is not None and self._backwards <= _BACKWARDS_IN_A_STEP
        longest = _LONGEST_WAIT_AT_LAST if is_last_chance else _LONGEST_WAIT
        return (self._has_updated and not has_loader) or self._waited > longest

    def _note_update(self, *_: object) -> None:
        self._has_updated = True
