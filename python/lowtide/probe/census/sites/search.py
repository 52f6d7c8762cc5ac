"""Chooses, among the statements that could add to a holder, the one that the evidence fits best."""

from __future__ import annotations

import dis
import gc
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from time import monotonic
from types import FrameType, FunctionType
from typing import Any

from ...cells import compiled_cells
from ...frames import is_library_file
from .. import introspect
from ..cycles import function_of_context
from ..roots import Roots
from . import files
from .expressions import ANY_ITEM
from .index import Call, Place, Write, index_of, is_indexed
from .query import HolderQuery, Site
from .values import File, Values, follow

_TIMEOUT = 0.15  # seconds in which a census may index further files
_ON_THE_CONTAINER = ("item", "key")
_KEEPING_A_GRAPH = ("carry", "in_place", "join", "sum")
_ADDING_FUNCTIONS = ("heappush", "insort", "setattr")
_ONLY_READING = ("clear", "close", "compute", "eval", "flush", "reset", "to", "train", "zero_grad")
_MIN_SCORE = 1


class Sites:
    def __init__(self, roots: Roots, frames: list[FrameType], objects: Iterable[Any]) -> None:
        self._roots = roots
        self._namespaces = {
            path: namespace
            for namespace in roots.user_namespaces()
            if type(path := namespace.get("__file__")) is str and not is_library_file(path)
        }
        if (notebook := roots.notebook_namespace()) is not None:
            self._namespaces.update(dict.fromkeys(compiled_cells(), notebook))
        self._running = [(frame.f_code.co_filename, frame.f_lineno) for frame in frames]
        self._files: list[File] = []
        self._values = Values(roots, objects, self._files)
        self._deadline = monotonic() + _TIMEOUT

    def addition(self, query: HolderQuery) -> Site | None:
        calls = query.keeper.calls if query.keeper else ()
        self._open_files(query, calls or (query.name.lstrip("."),))
        if site := self._cache_decorator(query) or self._named_call(query, calls):
            return site
        score, site = max(self._writes(query), key=_first, default=(0, None))
        is_users = query.owner() is None or self._roots.is_user_class(type(query.owner()))
        if score < _MIN_SCORE and is_users and not query.keeper:
            # Another file may know the holder by another name, so open every file.
            self._open_files(query, ("",))
            score, site = max(self._writes(query), key=_first, default=(0, None))
        if site and site.how != "assign" and score >= _MIN_SCORE:
            return site
        is_weak = score < _MIN_SCORE or not (query.spans_steps or query.has_graphs)
        return (self._feeding_call(query) if is_weak else None) or site

    def assignment(self, query: HolderQuery) -> Site | None:
        """The statement that made an attribute's or an item's value."""
        self._open_files(query, (query.name.lstrip("."),))
        found = (
            (match - 4 * write.is_small + self._nearness(file, write.place), _site(file, write))
            for file, write, match, depth in self._matches(query)
            if match and depth == 0 and write.how not in (*_ON_THE_CONTAINER, "in_place")
        )
        return max(found, key=_first, default=(0, None))[1]

    def running_collection(self) -> tuple[str, Site] | None:
        """The comprehension that is being filled, and the variable that will get it, if any."""
        for path, line in self._running[::-1]:
            index = index_of(path) if path in self._namespaces else None
            for write in index.collections if index else ():
                if index and line in write.place.lines:
                    file = File(path, index, self._namespaces[path])
                    return _variable_path(file, write), _site(file, write)
        return None

    def in_function(self, frame: FrameType, variable: str) -> Site | None:
        """The last statement of the function that sets the variable."""
        code = frame.f_code
        index = index_of(code.co_filename) if code.co_filename in self._namespaces else None
        for write in index.writes[::-1] if index else ():
            if write.place.scope.line == code.co_firstlineno and write.target.name == variable:
                line = f"{code.co_filename}:{write.place.lines.start}"
                return Site(line, write.how, write.target_text, write.value_text)
        return None

    def closing(self, owner: Any, attribute: str, value: Any) -> Site | None:
        """The statement that puts `value` in the attribute, or else the one that builds `owner`."""
        kind = function_of_context(owner) or type(owner)
        query = HolderQuery([value], [owner], f".{attribute}", introspect.module_of(kind))
        self._open_files(query, (attribute, introspect.name_of(kind)))
        found = []
        for file, write, match, _ in self._matches(query):
            is_named = match > 0 and query.name in write.target.steps
            in_class = write.place.scope.class_name == introspect.name_of(kind)
            score = min(match, 5) + in_class - 4 * write.is_small + (write.how != "assign")
            found += [(score, _site(file, write))] * is_named
        site = max(found, key=_first, default=(0, None))[1]
        return site or self._named_call(query, (introspect.name_of(kind),))

    def is_in_function(self, site: Site, callback: Any) -> bool:
        """`callback` may be a function, a method, a `partial` or an object that can be called."""
        parts = [callback, introspect.class_attribute(type(callback), "__call__")]
        parts += [value for _, value in introspect.slots_of(callback)]
        codes = [part.__code__ for part in parts if type(part) is FunctionType]
        return any(
            f"{code.co_filename}:{line}" == site.line
            for code in codes
            for _, line in dis.findlinestarts(code)
        )

    def _open_files(self, query: HolderQuery, words: tuple[str, ...]) -> None:
        """First the files that define the holder or are running, then any that has a word."""
        kinds = [kind for value in query.owners[::-1] for kind in introspect.mro_of(type(value))]
        modules = [*map(introspect.module_of, kinds), query.module]
        by_module = {ns.get("__name__"): path for path, ns in self._namespaces.items()}
        likely = [*map(by_module.get, modules), *(path for path, _ in self._running[::-1])]
        likely.append(by_module.get("__main__") or by_module.get("__mp_main__"))
        opened = {file.path for file in self._files}
        for path in dict.fromkeys([*likely, *self._namespaces]):
            if path is None or path in opened or path not in self._namespaces:
                continue
            if not is_indexed(path):
                if self._files and monotonic() > self._deadline:
                    continue
                source = files.source_of(path)
                if path not in likely and not any(word.encode() in source for word in words):
                    continue
            if index := index_of(path):
                self._files.append(File(path, index, self._namespaces[path]))
                self._values.forget()

    def _matches(self, query: HolderQuery) -> Iterator[tuple[File, Write, int, int]]:
        """Each write that may reach the holder, how surely, and how many steps below it it ends.
        The match is 0 for a write of which nothing is known."""
        tuples = [value for value in query.values if type(value) is tuple and len(value) < 16]
        wanted = {id(value) for held in (query.values, *tuples) for value in held}
        items = {
            id(x) for x in follow(query.values[0], ANY_ITEM) if gc.is_tracked(x) or type(x) is dict
        }
        for file in self._files:
            for write in file.statements.writes:
                target = write.target
                levels = self._values.along(target, write.place.scope, file)
                names = (target.name, *target.steps)
                if (at := _level_with(wanted, levels)) is not None:
                    is_exact = ANY_ITEM not in target.steps[:at]
                    is_named = target._replace(steps=target.steps[:at]).last_name() == query.name
                    yield file, write, 7 + is_exact + is_named, len(target.steps) - at
                elif (at := _level_with(items, levels)) is not None:
                    if at < len(target.steps) or write.how != "assign":  # not just another name
                        yield file, write, 5, len(target.steps) - at + 1
                elif target.last_name().lstrip(".") == query.name.lstrip("."):
                    at = max(i for i, name in enumerate(names) if name == target.last_name())
                    if not levels[at] and (at > 0 or query.owners):
                        yield file, write, 4, len(target.steps) - at
                elif not levels[0]:
                    yield file, write, 0, 0

    def _writes(self, query: HolderQuery) -> Iterator[tuple[int, Site]]:
        newest = {id(item) for value in query.values[:8] for item in _newest_items(value)}
        for file, write, match, depth in self._matches(query):
            is_lookup = write.how == "carry" and not query.spans_steps  # `d[k] = d.get(k) or new`
            if (write.how == "assign" or is_lookup) and depth > 0:
                write, depth = _as_entry(write, depth), depth - 1
            if write.how == "sum" and depth == 0 and _is_list(query.values[0]):
                write = write._replace(how="item")
            added = []
            if write.value and write.how != "assign":
                added = self._values.along(write.value, write.place.scope, file)[-1]
            adds_newest = any(id(value) in newest for value in added)
            keeps_graph = query.spans_steps and write.how in _KEEPING_A_GRAPH
            if not (match or adds_newest or keeps_graph):
                continue
            if write.how == "in_place" and not query.has_graphs:
                continue
            is_small = write.is_small or (
                added and all(type(x) is int or type(x) is float for x in added)
            )
            score = match + self._nearness(file, write.place) - min(depth, 2)
            score += 3 * adds_newest + 2 * keeps_graph
            score -= 6 * (not write.place.may_repeat()) + 6 * (write.how == "assign")
            score -= 5 * bool(is_small) + 5 * (query.has_graphs and write.is_detached)
            if match or score >= _MIN_SCORE:
                yield score, _site(file, write)

    def _nearness(self, file: File, place: Place) -> int:
        """Whether the statement's loop is running, and whether anything calls its function."""
        lines = [line for path, line in self._running if path == file.path]
        if place.loop and any(line in place.loop for line in lines):
            return 2
        name = place.scope.name
        is_called = any(name in other.statements.calls for other in self._files)
        return int(is_called or bool(place.scope.class_name))

    def _calls(self) -> Iterator[tuple[File, Call, list[list[Any]]]]:
        for file in self._files:
            for call in chain.from_iterable(file.statements.calls.values()):
                function, scope = call.function, call.place.scope
                yield file, call, self._values.along(function, scope, file) if function else []

    def _is_running(self, file: File, call: Call) -> bool:
        return any(path == file.path and line in call.place.lines for path, line in self._running)

    def _repeats(self, file: File, call: Call) -> bool:
        """A call that is running may be a library's loop."""
        return call.place.may_repeat() or self._is_running(file, call)

    def _call_score(self, file: File, call: Call) -> int:
        repeats = 4 * self._repeats(file, call) + (call.place.loop is not None)
        return repeats + bool(call.arguments) + self._nearness(file, call.place)

    def _named_call(self, query: HolderQuery, names: tuple[str, ...]) -> Site | None:
        """One of the calls that are known to feed a library's store, the first name preferred."""
        owners = set(map(id, query.owners))
        found = []
        for file, call, levels in self._calls() if names else ():
            if call.name in names:
                is_on_owner = len(levels) > 1 and not owners.isdisjoint(map(id, levels[-2]))
                score = self._call_score(file, call) + 2 * is_on_owner
                found.append(((score, -names.index(call.name)), _call_site(file, call)))
        return max(found, key=_first, default=(0, None))[1]

    def _feeding_call(self, query: HolderQuery) -> Site | None:
        """A call on the library's object that owns the holder, or else into that library."""
        owners = [*query.owners, query.values[0]]
        nearness = {
            id(owner): position
            for position, owner in enumerate(owners, start=1)
            if not (introspect.container_type(owner) or self._roots.is_user_class(type(owner)))
        }
        nearest = query.owner()
        if self._roots.is_user_class(type(nearest)) and id(query.values[0]) not in nearness:
            nearness = {id(nearest): len(owners)} if query.keeper else {}
        package, found = query.module.partition(".")[0], []
        for file, call, levels in self._calls():
            if call.name in _ONLY_READING or not levels:
                continue
            near = max((nearness.get(id(x), 0) for level in levels[-2:] for x in level), default=0)
            if call.name in _ADDING_FUNCTIONS and (first := call.arguments.get(0)):
                passed = self._values.along(first, call.place.scope, file)[-1]
                near = len(owners) * any(value is query.values[0] for value in passed)
            is_library = not self._roots.user_namespaces_named(query.module)
            if near or (is_library and any(_package_of(x) == package for x in levels[0])):
                found.append(
                    (
                        (self._repeats(file, call), near, self._call_score(file, call)),
                        _call_site(file, call),
                    )
                )
        return max(found, key=_first, default=(0, None))[1]

    def _cache_decorator(self, query: HolderQuery) -> Site | None:
        cached = introspect.dict_of(query.values[0]).get("__wrapped__")
        if not (query.keeper and query.keeper.name == "lru_cache" and type(cached) is FunctionType):
            return None
        code = cached.__code__
        index = index_of(code.co_filename) if code.co_filename in self._namespaces else None
        calls = index.calls if index else {}
        for call in (*calls.get("@lru_cache", ()), *calls.get("@cache", ())):
            if call.place.scope.line == code.co_firstlineno:
                return Site(f"{code.co_filename}:{call.place.lines.start}", "call", code.co_name)
        return None


def _first(pair: tuple[Any, Any]) -> Any:
    return pair[0]


def _site(file: File, write: Write) -> Site:
    line, needs_graph = f"{file.path}:{write.place.lines.start}", bool(write.target.name)
    needs_graph = needs_graph and file.statements.feeds_backward(write)
    return Site(line, write.how, write.target_text, write.value_text, needs_graph)


def _call_site(file: File, call: Call) -> Site:
    return Site(f"{file.path}:{call.place.lines.start}", "call", call.receiver_text)


def _variable_path(file: File, write: Write) -> str:
    if not write.target.name:
        return ""
    scope, module = write.place.scope, file.namespace["__name__"]
    function = ".".join(filter(None, (scope.class_name, scope.name, "<locals>")))
    return ".".join(filter(None, (module, function if scope.parent else "", write.target.text())))


def _level_with(ids: set[int], levels: list[list[Any]]) -> int | None:
    return next((at for at, level in enumerate(levels) if not ids.isdisjoint(map(id, level))), None)


def _as_entry(write: Write, depth: int) -> Write:
    """For `cache[key] = value`, and for `samples[index].image = value`."""
    text = write.target_text or ""
    if depth > 1:
        return write._replace(how="field")
    if not text.endswith("]"):
        return write
    return write._replace(how="key", target_text=text[: _last_subscript(text)])


def _last_subscript(text: str) -> int:
    opening = (at for at in range(len(text))[::-1] if text[at] == "[")
    return next((at for at in opening if text[at:].count("[") == text[at:].count("]")), 0)


def _is_list(value: Any) -> bool:
    return introspect.container_type(value) is list


def _newest_items(container: Any) -> list[Any]:
    base = introspect.container_type(container)
    if base in (None, set, frozenset, tuple):
        return []
    newest = reversed(dict.values(container)) if base is dict else base.__reversed__(container)
    try:
        return [*islice(newest, 2)]
    except RuntimeError:  # another thread has changed the container
        return []


def _package_of(value: Any) -> str:
    """Of a module or a function, or else of the value's class."""
    if type(value) is FunctionType:
        return str(value.__module__).partition(".")[0]
    is_class = issubclass(type(value), type)
    name = None if is_class else introspect.dict_of(value).get("__name__")
    module = name if type(name) is str else introspect.module_of(value if is_class else type(value))
    return module.partition(".")[0]
