"""Plans the load of a state dict into a module."""

from collections import OrderedDict
from collections.abc import Container, Mapping
from itertools import chain
from typing import Any

from torch import Tensor, nn

from lowtide._errors import join_truncated, warn
from lowtide._io.loading import quantised_layers
from lowtide._io.loading.into_buffers import plan_buffers
from lowtide._io.loading.load_plan import LoadPlan, is_fillable, is_plain_tensor
from lowtide._state import dtensors, stateful, tensor_info
from lowtide._state.trees import child_key

# Batch norm's override only supplies a counter that old files lack.
_STANDARD_LOADERS = nn.Module._load_from_state_dict, nn.BatchNorm2d._load_from_state_dict


def plan_module(
    plan: LoadPlan, key: str, module: nn.Module, saved: Any, kept: Container[str] = ()
) -> None:
    """The names in `kept` may be missing from the file."""
    if not isinstance(saved, Mapping):
        plan.add_mismatch(key, "is a module here, but not a state dict in the file")
        return
    # The file may or may not have the prefixes of DDP and torch.compile.
    candidates = [(each, live_state(each)) for each in reversed(stateful.wrapper_chain(module))]
    module, live = max(candidates, key=lambda candidate: len(candidate[1].keys() & saved.keys()))

    self_loading = tuple(
        f"{name}." if name else ""
        for name, submodule in module.named_modules(remove_duplicate=False)
        if type(submodule).__module__.startswith("torch.ao.")  # observers resize their buffers
    )
    copies = quantised_layers.copies_among(module, live, live_state)
    state: Any = OrderedDict()
    filled = set()
    for name, value in live.items():
        if name not in saved:
            continue
        loads_itself = name.endswith("_extra_state") or name.startswith(self_loading)
        if is_fillable(value, saved[name]) and not loads_itself and name not in copies:
            identity = tensor_info.identity_of(value)
            plan.fill_tensor(child_key(key, name), value, saved[name], is_tied=identity in filled)
            filled.add(identity)
            state[name] = value
        else:
            state[name] = plan.new_state(saved[name])

    def is_missing(name: str) -> bool:
        if name in saved or name in kept or _predates_batch_counter(saved, name):
            return False
        # Hugging Face files leave out all but one name of a tied weight.
        has_identity = is_plain_tensor(live[name]) or dtensors.is_dtensor(live[name])
        return not (has_identity and tensor_info.identity_of(live[name]) in filled)

    missing, unexpected = list(filter(is_missing, live)), [n for n in saved if n not in live]
    plan.compare_names(key, missing, unexpected)
    if not plan.strict:
        quantised_layers.refuse_partial_layers(plan, key, live, saved, [*missing, *unexpected])
    if live and not state:
        plan.warn_nothing_loaded(key)
    state._metadata = getattr(saved, "_metadata", None) or getattr(live, "_metadata", None)
    if not _is_load_state_dict_a_no_op(module, state):
        # Run for the hooks and extra state. It skips copying a tensor onto itself.
        given = {name: state[name] for name in copies if name in state}
        before = {name: quantised_layers.digest_of(live[name]) for name in given}
        plan.add_step(lambda: module.load_state_dict(state, strict=False), changes=module)
        if given:
            plan.add_step(
                lambda: quantised_layers.check_loaded(plan, key, given, before, live_state(module))
            )
    plan_buffers(plan, key, module)
    plan.add_step(lambda: _warn_of_meta(key, module))


def live_state(module: nn.Module) -> dict[str, Any]:
    try:
        return module.state_dict(keep_vars=True)
    except TypeError:  # an override that takes no arguments
        return module.state_dict()


def _is_load_state_dict_a_no_op(module: nn.Module, state: Mapping[str, Any]) -> bool:
    """Whether `load_state_dict` would do nothing. Calling it to find out takes quadratic time."""
    if getattr(module.load_state_dict, "__func__", None) is not nn.Module.load_state_dict:
        return False
    for submodule in module.modules():
        if (
            getattr(submodule._load_from_state_dict, "__func__", None) not in _STANDARD_LOADERS
            or submodule._load_state_dict_pre_hooks
            or submodule._load_state_dict_post_hooks
        ):
            return False
    tensors = chain(
        module.named_parameters(remove_duplicate=False),
        module.named_buffers(remove_duplicate=False),
    )
    return sum(state.get(name) is tensor for name, tensor in tensors) == len(state)


def _predates_batch_counter(saved: Mapping[str, Any], name: str) -> bool:
    """Like torch, accepts an old file's batch norm without `num_batches_tracked`."""
    owner, _, leaf = name.rpartition(".")
    version = getattr(saved, "_metadata", {}).get(owner, {}).get("version") or 1
    return leaf == "num_batches_tracked" and version < 2


def _warn_of_meta(key: str, module: nn.Module) -> None:
    tensors: list[tuple[str, Tensor]] = [*module.named_parameters(), *module.named_buffers()]
    if left := [name for name, tensor in tensors if tensor.is_meta]:
        names = join_truncated(left)
        warn(f"the file has no values for these of {key}, which stay on meta: {names}")
