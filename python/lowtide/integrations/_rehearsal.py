"""Turns a function that rearranges a whole state dict into a value for each of its results.

transformers splits, joins and permutes weights as it saves, and keeps every copy until the end.
Here that is rehearsed on meta tensors, and each result's calls are repeated when it is written.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lowtide import _errors, _values

State = dict[str, Tensor]
_COPIES = (Tensor.contiguous, Tensor.clone)  # the writer takes any strides


@dataclass(frozen=True, eq=False)
class _Recipe:
    sources: frozenset[str]
    function: Callable[..., Any]
    arguments: Any = ((), {})  # with a recipe for each tensor that has one
    position: int = 0  # among what the function returns

    def tensor(self) -> Tensor:
        args, kwargs = tree_map_only(_Recipe, _Recipe.tensor, self.arguments)
        function = self.function
        if function in _COPIES:
            function, kwargs = Tensor.detach, {}
        elif function is Tensor.view and not isinstance(args[-1], torch.dtype):
            function = Tensor.reshape  # it may have counted on a copy that was skipped
        result: Tensor = tree_leaves(function(*args, **kwargs))[self.position]
        return result

    def value(self) -> _values.Value:
        if self.function is not torch.cat:
            return self.tensor()
        args, kwargs = tree_map_only(_Recipe, _Recipe.tensor, self.arguments)
        return _values.concat(*args, **kwargs)


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._recipes: dict[int, tuple[Tensor, _Recipe]] = {}  # the tensor keeps its id taken

    def note(self, tensor: Tensor, recipe: _Recipe) -> Tensor:
        self._recipes.setdefault(id(tensor), (tensor, recipe))
        return tensor

    def recipe_of(self, tensor: Tensor) -> _Recipe:
        if id(tensor) not in self._recipes:
            raise NotImplementedError("a tensor does not come from the weights")
        return self._recipes[id(tensor)][1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = args, kwargs or {}
        inputs = [leaf for leaf in tree_leaves(given) if id(leaf) in self._recipes]
        versions = [tensor._version for tensor in inputs]
        result = func(*args, **given[1])
        if versions != [tensor._version for tensor in inputs]:
            raise NotImplementedError("a weight is changed in place")
        for position, leaf in enumerate(tree_leaves(result) if inputs else ()):
            if isinstance(leaf, Tensor):
                sources = frozenset().union(*(self.recipe_of(t).sources for t in inputs))
                arguments = tree_map_only(Tensor, self.recipe_of, given)
                self.note(leaf, _Recipe(sources, func, arguments, position))
        return result


def rehearsed(
    convert: Callable[[State], State], state: Mapping[str, Tensor]
) -> dict[str, tuple[_values.Value, frozenset[str]]]:
    """Each result of `convert(state)`, with the names that it may stem from."""
    try:
        with torch.inference_mode(False):  # where tensors would not count their changes
            return _rehearse(convert, state)
    except (NotImplementedError, RuntimeError) as error:
        _errors.warn(f"converting the weights for the file takes a copy of them: {error}")
    names = {id(tensor): name for name, tensor in state.items()}
    return {
        name: (tensor, frozenset({names.get(id(tensor), name)}))
        for name, tensor in convert(dict(state)).items()
    }


def _rehearse(
    convert: Callable[[State], State], state: Mapping[str, Tensor]
) -> dict[str, tuple[_values.Value, frozenset[str]]]:
    recorder = _Recorder()
    stand_ins = {
        name: recorder.note(
            torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"),
            _Recipe(frozenset({name}), tensor.detach),
        )
        for name, tensor in state.items()
    }
    with recorder:
        results = convert(stand_ins)
    values: dict[str, tuple[_values.Value, frozenset[str]]] = {}
    for name, result in results.items():
        recipe = recorder.recipe_of(result)
        value = _values.deferred(recipe.value, result.shape, result.dtype)
        values[name] = value, recipe.sources
    return values
