"""Plans how a saved state dict goes into a module."""

from collections import OrderedDict
from collections.abc import Mapping
from itertools import chain
from typing import Any

from torch import Tensor, nn

from lowtide import _dtensors, _errors, _tensors
from lowtide._filling import Filling, is_dense, is_fillable
from lowtide._stateful import layers_of
from lowtide._trees import child_key

# A batch norm's only makes up a counter that old files lack.
_STOCK_LOADERS = nn.Module._load_from_state_dict, nn.BatchNorm2d._load_from_state_dict


def into_module(filling: Filling, key: str, module: nn.Module, saved: Any) -> None:
    if not isinstance(saved, Mapping):
        filling.differ(key, "is a module here, but not a state dict in the file")
        return
    # The file may or may not have the prefixes of DDP and torch.compile.
    candidates = [(layer, _live_state(layer)) for layer in reversed(layers_of(module))]
    module, live = max(candidates, key=lambda candidate: len(candidate[1].keys() & saved.keys()))

    self_loading = tuple(
        f"{name}." if name else ""
        for name, part in module.named_modules(remove_duplicate=False)
        if type(part).__module__.startswith("torch.ao.")  # observers resize their buffers
    )
    state: Any = OrderedDict()
    filled = set()
    for name, value in live.items():
        if name not in saved:
            continue
        loads_itself = name.endswith("_extra_state") or name.startswith(self_loading)
        if is_fillable(value, saved[name]) and not loads_itself:
            identity = _tensors.identity_of(value)
            filling.into_tensor(
                child_key(key, name), value, saved[name], is_tied=identity in filled
            )
            filled.add(identity)
            state[name] = value
        else:
            state[name] = filling.new(saved[name])

    def is_missing(name: str) -> bool:
        if name in saved or _predates_its_counter(saved, name):
            return False
        # Hugging Face files leave out all but one name of a tied weight.
        has_identity = is_dense(live[name]) or _dtensors.is_dtensor(live[name])
        return not (has_identity and _tensors.identity_of(live[name]) in filled)

    filling.compare_names(key, filter(is_missing, live), (n for n in saved if n not in live))
    if live and not state:
        filling.then(lambda: _errors.warn(f"nothing was loaded into {key}: no name matches"))
    state._metadata = getattr(saved, "_metadata", None) or getattr(live, "_metadata", None)
    if not _would_ignore(module, state):
        # For its hooks and extra state. Copying a tensor onto itself does nothing.
        filling.then(lambda: module.load_state_dict(state, strict=False))
    filling.then(lambda: _warn_of_meta(key, module))


def _live_state(module: nn.Module) -> dict[str, Any]:
    try:
        return module.state_dict(keep_vars=True)
    except TypeError:  # an override that takes no arguments
        return module.state_dict()


def _would_ignore(module: nn.Module, state: Mapping[str, Any]) -> bool:
    """Whether `load_state_dict` has nothing to do, which takes it quadratic time to see."""
    if getattr(module.load_state_dict, "__func__", None) is not nn.Module.load_state_dict:
        return False
    for part in module.modules():
        if (
            getattr(part._load_from_state_dict, "__func__", None) not in _STOCK_LOADERS
            or part._load_state_dict_pre_hooks
            or part._load_state_dict_post_hooks
        ):
            return False
    own = chain(
        module.named_parameters(remove_duplicate=False),
        module.named_buffers(remove_duplicate=False),
    )
    return sum(state.get(name) is tensor for name, tensor in own) == len(state)


def _predates_its_counter(saved: Mapping[str, Any], name: str) -> bool:
    """torch too forgives a batch norm without `num_batches_tracked`, unless the file knew of it."""
    owner, _, leaf = name.rpartition(".")
    version = getattr(saved, "_metadata", {}).get(owner, {}).get("version") or 1
    return leaf == "num_batches_tracked" and version < 2


def _warn_of_meta(key: str, module: nn.Module) -> None:
    tensors: list[tuple[str, Tensor]] = [*module.named_parameters(), *module.named_buffers()]
    if left := [name for name, tensor in tensors if tensor.is_meta]:
        names = _errors.some_of(left)
        _errors.warn(f"the file has no values for these of {key}, which stay on meta: {names}")
