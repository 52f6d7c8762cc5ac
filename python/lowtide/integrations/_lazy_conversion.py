"""Turns a function that converts a whole state dict into one deferred value per result.

transformers splits, joins and permutes weights as it saves, and keeps every copy until the end.
Here the conversion is traced on meta tensors, and each result is recomputed when it is written.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lowtide._errors import warn
from lowtide._state import lazy_values
from lowtide._state.lazy_values import TensorLike

State = dict[str, Tensor]
_Results = dict[str, tuple[TensorLike, frozenset[str]]]
_COPIES = (Tensor.contiguous, Tensor.clone)  # skipped, since the writer takes any strides


@dataclass(frozen=True, eq=False)
class _Recipe:
    """The traced call that computes one tensor."""

    sources: frozenset[str]
    function: Callable[..., Any]
    arguments: Any = ((), {})  # with a recipe in place of each tensor
    position: int = 0  # of the tensor among the function's results

    def tensor(self) -> Tensor:
        args, kwargs = tree_map_only(_Recipe, _Recipe.tensor, self.arguments)
        function = self.function
        if function in _COPIES:
            function, kwargs = Tensor.detach, {}
        elif function is Tensor.view and not isinstance(args[-1], torch.dtype):
            function = Tensor.reshape  # the view may have relied on a skipped copy
        result: Tensor = tree_leaves(function(*args, **kwargs))[self.position]
        return result

    def value(self) -> TensorLike:
        if self.function is not torch.cat:
            return self.tensor()
        args, kwargs = tree_map_only(_Recipe, _Recipe.tensor, self.arguments)
        return lazy_values.concat(*args, **kwargs)


class _Tracer(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        # Holding the tensor keeps its id unique.
        self._recipes: dict[int, tuple[Tensor, _Recipe]] = {}

    def register(self, tensor: Tensor, recipe: _Recipe) -> Tensor:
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
                self.register(leaf, _Recipe(sources, func, arguments, position))
        return result


def convert_lazily(convert: Callable[[State], State], state: Mapping[str, Tensor]) -> _Results:
    """Each result of `convert(state)`, with the names of the weights that it may depend on."""
    try:
        with torch.inference_mode(False):  # inference tensors have no version counter
            return _trace(convert, state)
    except (NotImplementedError, RuntimeError) as error:
        warn(f"converting the weights for the file takes a copy of them: {error}")
    names = {id(tensor): name for name, tensor in state.items()}
    return {
        name: (tensor, frozenset({names.get(id(tensor), name)}))
        for name, tensor in convert(dict(state)).items()
    }


def _trace(convert: Callable[[State], State], state: Mapping[str, Tensor]) -> _Results:
    tracer = _Tracer()
    meta_state = {
        name: tracer.register(
            torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"),
            _Recipe(frozenset({name}), tensor.detach),
        )
        for name, tensor in state.items()
    }
    with tracer:
        results = convert(meta_state)
    values: _Results = {}
    for name, result in results.items():
        recipe = tracer.recipe_of(result)
        value = lazy_values.deferred(recipe.value, result.shape, result.dtype)
        values[name] = value, recipe.sources
    return values
