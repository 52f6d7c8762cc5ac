"""Makes a library's function call the probe, in a way that the job cannot notice.

A wrapper would be a different object with a frame of its own, and both show: in comparisons and
pickles, in tracebacks, in the line that a warning names, and in what `torch.compile` traces. So the
function stays, and only its `__code__` is replaced: by its own source, compiled again with the same
file name and line numbers, and with a few statements added.

A callback receives the function's arguments as they are declared, defaults included.
"""

from __future__ import annotations

import _io
import sys

from .typedefs import TYPE_CHECKING, Any, Callable, Function, Iterator

if TYPE_CHECKING:
    import ast
    from types import CodeType

    After = Callable[[Any], None]

# The added statements. `{hook}` is a local variable that holds a `Hook`, or else is false. `pass`
# stands for the function's body, in which each `return` also assigns to `{hook}_outcome`.
_BEFORE = """
if {hook}:
    {hook}.callback({arguments})
del {hook}
pass
"""
_INSTEAD = """
if {hook} and {hook}.callback({arguments}):
    return
del {hook}
pass
"""
_AROUND = """
{hook} = {hook} and {hook}.callback({arguments})
{hook}_outcome = None
try:
    pass
except BaseException as {hook}_error:
    {hook}_outcome = {hook}_error
    raise
finally:
    if {hook}:
        {hook}({hook}_outcome)
    del {hook}, {hook}_outcome
"""
_LIBRARIES = ("multiprocessing", "safetensors", "torch", "torchdata")
_ONLY_SYNTAX_TREE = 0x400  # ast.PyCF_ONLY_AST
_FUTURE_ANNOTATIONS = 0x1000000  # a flag of code objects, and of `compile`

_sites: dict[object, _Site] = {}  # by function


def call_before(function: Function, callback: Callable[..., object]) -> Hook:
    return Hook(function, callback, _BEFORE)


def call_around(function: Function, callback: Callable[..., After | None]) -> Hook:
    """The callback may return a function, which then gets the call's result or its exception."""
    return Hook(function, callback, _AROUND)


def call_instead(function: Function, callback: Callable[..., bool]) -> Hook:
    """If the callback returns True, the function returns None. Other hooks run all the same."""
    return Hook(function, callback, _INSTEAD)


def hide_current_frame(error: BaseException) -> None:
    """For the few wrappers. Call this in an `except` block that ends with a bare `raise`."""
    if error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next


class Hook:
    """Never called if the job has put a function of its own in the place of the library's."""

    def __init__(self, function: Any, callback: Function, template: str) -> None:
        while hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        self.callback = callback
        self.template = template
        self.is_enabled = False
        self._site: _Site | None = None
        if _is_of_library(function):
            self._site = _sites[function] = _sites.get(function) or _Site(function)
            self._site.hooks.insert(0 if template is _INSTEAD else len(self._site.hooks), self)
        self.set_enabled(True)

    def set_enabled(self, is_enabled: bool) -> None:
        """With no hook enabled, the function has its original code."""
        if is_enabled != self.is_enabled:
            self.is_enabled = is_enabled
            if self._site is not None:
                self._site.update()

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle may copy a function's code, for a process that has no probe."""
        return bool, ()


class _Site:
    """One function, and its hooks from the innermost to the outermost."""

    def __init__(self, function: Any) -> None:
        self.hooks: list[Hook] = []
        self._function = function
        self._codes: dict[tuple[Hook, ...], CodeType] = {(): function.__code__}
        # Read once: the library may be upgraded or removed while the job runs.
        self._source = _read_definition(function.__code__, function.__qualname__.rpartition(".")[0])

    def update(self) -> None:
        enabled = tuple(hook for hook in self.hooks if hook.is_enabled)
        if enabled not in self._codes:
            self._codes[enabled] = self._compile(enabled)
        self._function.__code__ = self._codes[enabled]

    def _compile(self, hooks: tuple[Hook, ...]) -> CodeType:
        original = self._codes[()]
        module = _parse(self._source)
        definition = _definition_in(module)
        by_name = {f"_lowtide_{index}": hook for index, hook in enumerate(hooks)}
        for name, hook in by_name.items():
            text = hook.template.format(hook=name, arguments=_arguments_of(definition))
            _add_statements(definition, self._statement_that_loads(name) + text, name)

        code = _compile_like(original, module)
        # Source can hold only literals, so it has each hook's name. Put the hook in its place.
        constants = (by_name.get(c, c) if type(c) is str else c for c in code.co_consts)
        return code.replace(co_consts=tuple(constants))

    def _statement_that_loads(self, name: str) -> str:
        """Hides the hook from `torch.compile`, which knows `is_dynamo_compiling` to be true.

        It never traces loaders, whose finalizers may run when the name `torch` is gone."""
        module = self._function.__module__
        if module.startswith(("multiprocessing.", "torch.utils.data.")) or _is_old_torch():
            return f"{name} = {name!r}"
        statement = f"{name} = None if torch.compiler.is_dynamo_compiling() else {name!r}"
        return statement if "torch" in self._function.__globals__ else f"import torch; {statement}"


def _is_of_library(function: object) -> bool:
    module = getattr(function, "__globals__", {}).get("__name__", "")
    return module.partition(".")[0] in _LIBRARIES and "<" not in getattr(
        function, "__qualname__", "<"
    )


def _is_old_torch() -> bool:
    version = getattr(sys.modules.get("torch.version"), "__version__", "")
    return version.startswith(("1.", "2.0.", "2.1.", "2.2."))


def _parse(text: str) -> ast.Module:
    """`ast` and `inspect` would import modules that a script's own files may shadow."""
    return compile(text, "<lowtide>", "exec", _ONLY_SYNTAX_TREE)  # type: ignore[no-any-return]


def _read_definition(code: CodeType, class_name: str) -> str:
    """A module that has only this function, in its class if it has one, and on the same lines."""
    with _io.FileIO(code.co_filename) as file:
        lines = file.readall().decode().split("\n")[code.co_firstlineno - 1 :] or [""]
    header = (f"class {class_name}:" if class_name else "") + "\n" * (code.co_firstlineno - 1)
    indentation = len(lines[0]) - len(lines[0].lstrip())
    for end, line in enumerate([*lines[1:], "end"], start=1):
        if not line[: indentation + 1].strip() or line.lstrip().startswith("#"):
            continue
        source = header + "\n".join(lines[:end])
        try:
            module = _parse(source)
        except SyntaxError:  # the line follows a decorator, or is within brackets or a string
            continue
        is_named = module.body and getattr(_definition_in(module), "name", None) == code.co_name
        if is_named and _outline(_compile_like(code, module)) == _outline(code):
            return source
        break
    raise LookupError(f"the source of {code.co_name} is not in {code.co_filename}")


def _definition_in(module: ast.Module) -> Any:
    first: Any = module.body[0]
    return first.body[0] if _is(first, "ClassDef") else first


def _compile_like(original: CodeType, module: ast.Module) -> CodeType:
    """The code of the module's one function."""
    flags = original.co_flags & _FUTURE_ANNOTATIONS
    code: CodeType = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    first: Any = module.body[0]
    for name in (first.name, original.co_name) if _is(first, "ClassDef") else (first.name,):
        code = next(c for c in code.co_consts if getattr(c, "co_name", None) == name)
    return code


def _outline(code: CodeType) -> object:
    """Tells two versions of a function apart. Bytecode also varies with the module's imports."""
    literals = {c for c in code.co_consts if type(c) in (str, int, float)}
    return set(code.co_names), code.co_varnames, code.co_freevars, literals


def _arguments_of(definition: ast.FunctionDef) -> str:
    declared = definition.args
    return ", ".join(
        [argument.arg for argument in (*declared.posonlyargs, *declared.args)]
        + ([f"*{declared.vararg.arg}"] if declared.vararg else [])
        + [f"{argument.arg}={argument.arg}" for argument in declared.kwonlyargs]
        + ([f"**{declared.kwarg.arg}"] if declared.kwarg else [])
    )


def _add_statements(definition: ast.FunctionDef, text: str, hook_name: str) -> None:
    """Replaces the function's body by `text`, in which `pass` stands for that body."""
    body = definition.body
    if "_outcome" in text:
        for node in [node for node in _walk(body) if _is(node, "Return") and node.value]:
            [statement] = _parse_at(node, f"return ({hook_name}_outcome := None)")
            statement.value.value, node.value = node.value, statement.value
    definition.body = _parse_at(body[0], text)
    last: Any = definition.body[-1]
    block = last.body if _is(last, "Try") else definition.body
    block[-1:] = body


def _parse_at(place: ast.AST, text: str) -> list[Any]:
    statements = _parse(text).body
    for node in _walk(statements):
        for position in getattr(node, "_attributes", ()):
            setattr(node, position, getattr(place, position))
    return statements


def _walk(nodes: list[Any]) -> Iterator[Any]:
    """The nodes and their descendants, without those of nested functions."""
    for node in nodes:
        yield node
        if not _is(node, "FunctionDef"):
            for field in getattr(node, "_fields", ()):
                child = getattr(node, field, None)
                yield from _walk(child if isinstance(child, list) else [child])


def _is(node: object, kind: str) -> bool:
    return type(node).__name__ == kind
