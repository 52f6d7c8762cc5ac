"""Plans the load of saved state into an optimizer.

`Optimizer.load_state_dict` checks no shapes, casts every tensor to its parameter's dtype, and
garbles strings, arrays and other iterables. This module works around all three.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, optim
from torch.optim import Optimizer

from lowtide._io.loading.load_plan import LoadPlan, is_fillable, is_plain_tensor
from lowtide._io.loading.stored import StoredShards, StoredTensor
from lowtide._state import CPU, dtensors
from lowtide._state.trees import child_key

# What each of torch's optimizers needs for a parameter, where the hyperparameters do not tell them
# apart. With another's state the load would succeed, and the next step fail.
_MOMENTS = "exp_avg", "exp_avg_sq"
_NEEDED_STATE: dict[type, tuple[str, ...]] = {
    **dict.fromkeys([optim.Adam, optim.AdamW, optim.RAdam, optim.SparseAdam], _MOMENTS),
    optim.NAdam: (*_MOMENTS, "mu_product"),
    optim.Adamax: ("exp_avg", "exp_inf"),
    optim.Adagrad: ("sum",),
    optim.Adadelta: ("square_avg", "acc_delta"),
    optim.RMSprop: ("square_avg",),
}


def is_optimizer_state(optimizer: Optimizer, saved: Any) -> bool:
    """False for a subclass with its own state layout, which must load that state itself."""
    return _has_usual_layout(saved) or type(optimizer).state_dict is Optimizer.state_dict


def plan_optimizer(plan: LoadPlan, key: str, optimizer: Optimizer, saved: Any) -> None:
    if not _has_usual_layout(saved):
        plan.add_mismatch(key, "is an optimizer here, but not in the file")
        return
    parameters = _pair_parameters(plan, key, optimizer, saved["param_groups"])
    if parameters is None:
        return
    _check_kind(plan, key, optimizer, saved["state"])
    state = {}
    for index, values in saved["state"].items():
        if index in parameters and isinstance(values, Mapping):
            where = child_key(child_key(key, "state"), index)
            state[index] = _parameter_state(plan, where, optimizer, parameters[index], values)
        else:
            state[index] = plan.new_state(values)
    rest = plan.new_state({name: value for name, value in saved.items() if name != "state"})
    plan.add_step(lambda: _load(optimizer, parameters, state, rest), changes=optimizer)


def _has_usual_layout(saved: Any) -> bool:
    return (
        isinstance(saved, Mapping)
        and isinstance(saved.get("state"), Mapping)
        and isinstance(groups := saved.get("param_groups"), list)
        and all(isinstance(group, Mapping) and "params" in group for group in groups)
    )


def _pair_parameters(
    plan: LoadPlan, key: str, optimizer: Optimizer, groups: list[Any]
) -> dict[Any, Tensor] | None:
    here = [len(group["params"]) for group in optimizer.param_groups]
    in_file = [len(group["params"]) for group in groups]
    if here != in_file:
        plan.add_mismatch(
            key, f"has groups of {here} parameters here, but of {in_file} in the file"
        )
        return None
    for group, live in zip(groups, optimizer.param_groups, strict=True):
        names = [list(side.get("param_names", ())) for side in (group, live)]
        if names[0] != names[1] and sorted(names[0]) == sorted(names[1]):
            plan.add_mismatch(key, "has its parameters in another order here than in the file")
    # Boolean options vary between releases of torch; numeric hyperparameters do not.
    numeric = [name for name, v in optimizer.defaults.items() if isinstance(v, float | tuple)]
    absent = ", ".join(n for n in numeric if any(n not in group for group in groups))
    if absent and _is_standard(optimizer):
        kind = type(optimizer).__name__
        plan.add_mismatch(key, f"is {kind} here, but the file's optimizer has no {absent}")
    return {
        index: parameter
        for group, live in zip(groups, optimizer.param_groups, strict=True)
        for index, parameter in zip(group["params"], live["params"], strict=True)
    }


def _check_kind(plan: LoadPlan, key: str, optimizer: Optimizer, state: Mapping[Any, Any]) -> None:
    needed = _NEEDED_STATE.get(type(optimizer), ())
    in_file = [values for values in state.values() if isinstance(values, Mapping) and values]
    if absent := ", ".join(n for n in needed if any(n not in values for values in in_file)):
        kind = type(optimizer).__name__
        plan.add_mismatch(key, f"is {kind} here, but the file's optimizer has no {absent}")


def _is_standard(optimizer: Optimizer) -> bool:
    """Whether the optimizer is, or derives from, one of torch's with per-parameter state."""
    return not isinstance(optimizer, torch.optim.LBFGS) and any(
        base is not Optimizer and base.__module__.startswith("torch.optim")
        for base in type(optimizer).__mro__
    )


def _parameter_state(
    plan: LoadPlan, key: str, optimizer: Optimizer, parameter: Tensor, saved: Mapping[str, Any]
) -> dict[str, Any]:
    live = optimizer.state.get(parameter, {})
    state = {}
    for name, value in saved.items():
        if torch.nn.parameter.is_lazy(parameter):  # it has no shape to compare yet
            state[name] = plan.new_state(value, CPU if name == "step" else parameter.device)
        elif is_plain_tensor(value) and is_fillable(live.get(name), value):
            plan.fill_tensor(child_key(key, name), live[name], value)
            state[name] = live[name]
        elif is_plain_tensor(value) and not value.shape and (parameter.shape or name == "step"):
            was_on_cpu = not isinstance(value, StoredTensor) or value.location == "cpu"
            state[name] = plan.new_state(value, CPU if was_on_cpu else plan.device_of(parameter))
        elif (
            isinstance(value, StoredTensor | StoredShards)
            and is_fillable(parameter, value)
            and value.shape == parameter.shape
        ):
            state[name] = plan.new_like(value, parameter)
        elif isinstance(value, StoredShards) and dtensors.is_dtensor(parameter):
            how = "is not shaped like its parameter, so its sharding is unknown; take a step first"
            plan.add_mismatch(child_key(key, name), how)
        else:
            if is_plain_tensor(value) and _is_standard(optimizer) and not _fits(value, parameter):
                in_file, here = list(value.shape), list(parameter.shape)
                how = f"has the shape {in_file} in the file, but its parameter has {here}"
                plan.add_mismatch(child_key(key, name), how)
            state[name] = plan.new_state(value, plan.device_of(parameter))
    return state


def _fits(value: StoredTensor | Tensor, parameter: Tensor) -> bool:
    """Allows lengths of 1, since Adafactor keeps separate row and column statistics."""
    return len(value.shape) == parameter.dim() and all(
        length in (1, full) for length, full in zip(value.shape, parameter.shape, strict=True)
    )


def _load(
    optimizer: Optimizer, parameters: dict[Any, Tensor], state: dict[Any, Any], rest: Any
) -> None:
    # A scalar placeholder avoids torch's cast copy, but no override or hook may see one.
    can_use_placeholders = type(optimizer).load_state_dict is Optimizer.load_state_dict and not (
        optimizer._optimizer_load_state_dict_pre_hooks
        or optimizer._optimizer_load_state_dict_post_hooks
    )
    passed = dict(state)
    to_restore = []
    for index, values in state.items():
        if index not in parameters or not isinstance(values, dict):
            continue
        parameter = parameters[index]
        passed[index] = dict(values)
        for name, value in values.items():
            if name != "step" and _would_be_altered(value, parameter):
                to_restore.append((parameter, name, value))
                if can_use_placeholders:
                    passed[index][name] = torch.zeros((), device=CPU)
    optimizer.load_state_dict({"state": passed, **rest})
    for parameter, name, value in to_restore:
        if name in optimizer.state.get(parameter, ()):
            optimizer.state[parameter][name] = value


def _would_be_altered(value: Any, parameter: Tensor) -> bool:
    if isinstance(value, Tensor):
        return value.dtype != parameter.dtype or value.device != parameter.device
    return isinstance(value, Iterable)
