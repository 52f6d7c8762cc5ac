"""Plans how saved state goes into an optimizer.

`Optimizer.load_state_dict` checks no shapes, casts every tensor to its parameter's dtype, and turns
strings into the reprs of generators. All three are made good here.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from lowtide import _dtensors, _tensors
from lowtide._filling import Filling, is_dense, is_fillable
from lowtide._ranks.pieces import Pieces
from lowtide._stored import Stored
from lowtide._trees import child_key


def is_optimizer_state(optimizer: Optimizer, saved: Any) -> bool:
    """False for a subclass with a layout of its own, which must be left to load it."""
    return _has_usual_layout(saved) or type(optimizer).state_dict is Optimizer.state_dict


def into_optimizer(filling: Filling, key: str, optimizer: Optimizer, saved: Any) -> None:
    if not _has_usual_layout(saved):
        filling.differ(key, "is an optimizer here, but not in the file")
        return
    parameters = _pair_parameters(filling, key, optimizer, saved["param_groups"])
    if parameters is None:
        return
    state = {}
    for index, values in saved["state"].items():
        if index in parameters and isinstance(values, Mapping):
            where = child_key(child_key(key, "state"), index)
            state[index] = _parameter_state(filling, where, optimizer, parameters[index], values)
        else:
            state[index] = filling.new(values)
    rest = filling.new({name: value for name, value in saved.items() if name != "state"})
    filling.then(lambda: _load(optimizer, parameters, state, rest))


def _has_usual_layout(saved: Any) -> bool:
    return (
        isinstance(saved, Mapping)
        and isinstance(saved.get("state"), Mapping)
        and isinstance(groups := saved.get("param_groups"), list)
        and all(isinstance(group, Mapping) and "params" in group for group in groups)
    )


def _pair_parameters(
    filling: Filling, key: str, optimizer: Optimizer, groups: list[Any]
) -> dict[Any, Tensor] | None:
    here = [len(group["params"]) for group in optimizer.param_groups]
    there = [len(group["params"]) for group in groups]
    if here != there:
        filling.differ(key, f"has groups of {here} parameters here, but of {there} in the file")
        return None
    for group, live in zip(groups, optimizer.param_groups, strict=True):
        names = [list(side.get("param_names", ())) for side in (group, live)]
        if names[0] != names[1] and sorted(names[0]) == sorted(names[1]):
            filling.differ(key, "has its parameters in another order here than in the file")
    # Switches come and go between releases of torch, but not an algorithm's numbers.
    numbers = [name for name, v in optimizer.defaults.items() if type(v) in (float, tuple)]
    if _is_stock(optimizer) and (lost := [n for n in numbers if any(n not in g for g in groups)]):
        kind = type(optimizer).__name__
        filling.differ(key, f"is {kind} here, but the file's optimizer has no {', '.join(lost)}")
    return {
        index: parameter
        for group, live in zip(groups, optimizer.param_groups, strict=True)
        for index, parameter in zip(group["params"], live["params"], strict=True)
    }


def _is_stock(optimizer: Optimizer) -> bool:
    """Whether it is, or derives from, one of torch's that keep state for each parameter."""
    return not isinstance(optimizer, torch.optim.LBFGS) and any(
        base is not Optimizer and base.__module__.startswith("torch.optim")
        for base in type(optimizer).__mro__
    )


def _parameter_state(
    filling: Filling, key: str, optimizer: Optimizer, parameter: Tensor, saved: Mapping[str, Any]
) -> dict[str, Any]:
    live = optimizer.state.get(parameter, {})
    state = {}
    for name, value in saved.items():
        if torch.nn.parameter.is_lazy(parameter):  # it has no shape to compare yet
            state[name] = filling.new(value, _tensors.CPU if name == "step" else parameter.device)
        elif is_dense(value) and is_fillable(live.get(name), value):
            filling.into_tensor(child_key(key, name), live[name], value)
            state[name] = live[name]
        elif is_dense(value) and not value.shape and (parameter.shape or name == "step"):
            state[name] = filling.new(value, _counter_device(filling, parameter, value))
        elif (
            isinstance(value, Stored | Pieces)
            and is_fillable(parameter, value)
            and value.shape == parameter.shape
        ):
            state[name] = filling.new_like(value, parameter)
        elif isinstance(value, Pieces) and _dtensors.is_dtensor(parameter):
            how = "is not shaped like its parameter, so its sharding is unknown; take a step first"
            filling.differ(child_key(key, name), how)
        else:
            if is_dense(value) and _is_stock(optimizer) and not _fits(value, parameter):
                there, here = list(value.shape), list(parameter.shape)
                how = f"has the shape {there} in the file, but its parameter has {here}"
                filling.differ(child_key(key, name), how)
            state[name] = filling.new(value, filling.device_of(parameter))
    return state


def _counter_device(filling: Filling, parameter: Tensor, value: Stored | Tensor) -> torch.device:
    was_on_cpu = not isinstance(value, Stored) or value.location == "cpu"
    return _tensors.CPU if was_on_cpu else filling.device_of(parameter)


def _fits(value: Stored | Tensor, parameter: Tensor) -> bool:
    """Adafactor keeps rows and columns apart."""
    return len(value.shape) == parameter.dim() and all(
        length in (1, full) for length, full in zip(value.shape, parameter.shape, strict=True)
    )


def _load(
    optimizer: Optimizer, parameters: dict[Any, Tensor], state: dict[Any, Any], rest: Any
) -> None:
    # Only if no override or hook would see it can a stand-in take the cast, and spare the copy.
    is_unseen = type(optimizer).load_state_dict is Optimizer.load_state_dict and not (
        optimizer._optimizer_load_state_dict_pre_hooks
        or optimizer._optimizer_load_state_dict_post_hooks
    )
    handed = dict(state)
    spoilt = []
    for index, values in state.items():
        if index not in parameters or not isinstance(values, dict):
            continue
        parameter = parameters[index]
        handed[index] = dict(values)
        for name, value in values.items():
            if name != "step" and _would_be_spoilt(value, parameter):
                spoilt.append((parameter, name, value))
                if is_unseen:
                    handed[index][name] = torch.zeros((), device=_tensors.CPU)
    optimizer.load_state_dict({"state": handed, **rest})
    for parameter, name, value in spoilt:
        if name in optimizer.state.get(parameter, ()):
            optimizer.state[parameter][name] = value


def _would_be_spoilt(value: Any, parameter: Tensor) -> bool:
    if isinstance(value, Tensor):
        return value.dtype != parameter.dtype or value.device != parameter.device
    return isinstance(value, str | Mapping | list | tuple)
