"""Describes the running step: its input, its modes, and the sizes that predictions need."""

from __future__ import annotations

import math
from itertools import islice
from typing import Any

from ...census.introspect import dict_of, name_of
from .activations import AUTOCAST_CACHE, Activations
from .autocast import predict_autocast
from .calls import Input, first_input
from .graph import Graph
from .ledger import Fields, Ledger
from .models import Models, Place
from .scene import Scene

_FIRST_OPERATIONS = 16  # one of which has probably saved the input
_FIRST_VARIABLES = 64


class Step:
    def __init__(
        self,
        torch: Any,
        scene: Scene,
        graph: Graph,
        models: Models,
        activations: Activations,
        ledger: Ledger,
    ) -> None:
        self._torch = torch
        self._scene = scene
        self._graph = graph
        self._models = models
        self._activations = activations
        self._ledger = ledger
        self._calls = scene.calls if scene.stage != "backward" else []  # of the forward pass

    def find_input(self, usual: Input | None, kept: list[Any]) -> Input | None:
        """The running model's input, or else a tensor like the one that the first steps gave it."""
        if self._calls and (found := first_input(self._torch, self._calls[0].arguments)):
            return found
        first = islice(self._activations.places, _FIRST_OPERATIONS)
        saved = [
            candidate
            for operation in first
            for argument, tensor in operation.saved
            if not (
                argument.startswith("result") or tensor.requires_grad or self._is_weight(tensor)
            )
            for candidate in (_reshaped_from(tensor), tensor)
        ]
        for index, tensor in enumerate([*saved, *kept[:_FIRST_VARIABLES]]):
            found, is_saved = first_input(self._torch, tensor), index < len(saved)
            if found and (found.is_like(usual, is_saved=is_saved) if usual else is_saved):
                return found
        return usual

    def describe(self, found: Input | None, loaders: list[Any], autocast: Any) -> Fields:
        """`autocast` is the dtype under which modules were seen to run, if any."""
        activations, ledger, shape = self._activations, self._ledger, found.shape if found else ()
        if self._torch.is_autocast_enabled("cuda"):
            autocast = self._torch.get_autocast_dtype("cuda")
        autocast = activations.autocast or autocast
        batch_sizes = [dict_of(loader).get("batch_size") for loader in loaders]
        is_time_first = len(shape) > 2 and shape[0] not in batch_sizes and shape[1] in batch_sizes
        modules = [call.module for call in self._calls[:1]]
        modules = modules or [model.module for model in activations.models_used()]
        names = {operation.name for operation in activations.places}
        is_packed = any(operation.is_packed for operation in activations.places)
        casts = ledger.owners.get(("activations", AUTOCAST_CACHE, None))
        gradients = sum(c.size for c in ledger.claims.values() if c.owner.kind == "gradients")
        step = {
            "batch_size": shape[is_time_first] if shape else None,
            "input_shape": list(shape),
            "autocast": autocast and str(autocast).removeprefix("torch."),
            "grad_enabled": self._scene.grad_enabled
            or self._scene.stage in ("backward", "optimizer"),
            "eval_mode": bool(modules) and not any(dict_of(m).get("training") for m in modules),
            "checkpointing": is_packed or "CheckpointFunctionBackward" in names,
            "compiled": self._scene.is_compiled or "CompiledFunctionBackward" in names,
            "forward_gradients": gradients if self._scene.stage == "forward" else 0,
            "activations": ledger.bytes_of("activations"),
            "fixed_activations": casts.totals["bytes"] if casts else 0,
            "blocks": activations.blocks.describe(activations.places, self._place_of_call(-1)),
            "output": self._expected_logits_bytes(found) if found else None,
        }
        if autocast or step["compiled"]:
            return step
        return {**step, **predict_autocast(list(activations.places), self._graph, ledger)}

    def _place_of_call(self, index: int) -> Place:
        return self._models.places.get(id(self._calls[index].module), ()) if self._calls else ()

    def _is_weight(self, tensor: Any) -> bool:
        owners = (self._ledger.claims[m.address].owner for m in self._ledger.memory_of(tensor))
        return any(owner.kind == "weights" or owner.fields.get("fixed") for owner in owners)

    def _expected_logits_bytes(self, found: Input) -> int | None:
        """The float32 output of a model that takes tokens, if its last layer is yet to run."""
        place = self._place_of_call(0)
        linear = [m for m in (place[0].members if place else ()) if name_of(type(m)) == "Linear"]
        if found.dtype.is_floating_point or not linear:
            return None
        width = dict_of(linear[-1]).get("out_features")
        if type(width) is not int or self._models.places[id(linear[-1])] in self._activations.used:
            return None
        return math.prod(found.shape) * width * 4


def _reshaped_from(tensor: Any) -> Any:
    """A linear layer saves its input as a matrix."""
    base = tensor._base
    return base if base is not None and base.numel() == tensor.numel() else tensor
