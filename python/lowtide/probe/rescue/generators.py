"""The states of the job's random generators, as they were when the current step began."""

from __future__ import annotations

import sys

from ..typedefs import Any, Callable

_MAX_OBJECTS = 16  # their states are read at every step


class Generator:
    def __init__(
        self, form: str, variable: str | None, get: Callable[[], Any], put: Callable[[Any], Any]
    ) -> None:
        self.form = form  # tells the report how to load it
        self.variable = variable  # None for a global generator
        self.get = get
        self.put = put


def as_generator(variable: str, value: Any) -> Generator | None:
    """None if the value is not a random generator, or is a global one."""
    kind, torch = type(value), sys.modules["torch"]
    if kind is torch.Generator and value is not torch.default_generator:
        return Generator("torch-generator", variable, value.get_state, value.set_state)
    if kind is getattr(sys.modules.get("random"), "Random", None):
        return Generator("python-generator", variable, value.getstate, value.setstate)
    numpy = vars(sys.modules["numpy.random"]) if "numpy.random" in sys.modules else {}
    if kind is numpy.get("RandomState"):
        return Generator("numpy-generator", variable, value.get_state, value.set_state)
    if kind is numpy.get("Generator"):
        bits = value.bit_generator
        return Generator(
            "numpy-bit-generator", variable, lambda: bits.state, lambda s: setattr(bits, "state", s)
        )
    return None


def global_generators() -> list[Generator]:
    torch, random = sys.modules["torch"], sys.modules.get("random")
    found = [Generator("torch", None, torch.get_rng_state, torch.set_rng_state)]
    if torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
        found.append(Generator("cuda", None, torch.cuda.get_rng_state, torch.cuda.set_rng_state))
    if random and hasattr(random, "getstate"):  # a script may have a random.py of its own
        found.append(Generator("python", None, random.getstate, random.setstate))
    if numpy := sys.modules.get("numpy.random"):
        found.append(
            Generator("numpy", None, lambda: numpy.get_state(legacy=False), numpy.set_state)
        )
    return found


class Generators:
    def __init__(self) -> None:
        self._objects: list[Generator] = []
        self._remembered: list[tuple[Generator, Any]] = []

    def follow(self, variables: list[tuple[str, Any]]) -> None:
        found = filter(None, (as_generator(name, value) for name, value in variables))
        self._objects = list(found)[:_MAX_OBJECTS]

    def remember(self) -> None:
        self._remembered = [(one, one.get()) for one in (*global_generators(), *self._objects)]

    def rewind(self) -> Callable[[], None]:
        """Puts the remembered states back. Returns the function that undoes that."""
        present = [(one, one.get()) for one, _ in self._remembered]
        _put(self._remembered)
        return lambda: _put(present)


def _put(states: list[tuple[Generator, Any]]) -> None:
    for generator, state in states:
        generator.put(state)
