"""Names what the search has found as the user would, and gives the user's line for it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from ...cells import assigning_line
from ...census import introspect
from ...census.accessors import MODULE_DICTS, attribute_accessor, entry_accessor, item_accessor
from ...census.lines import Lines, Statement
from ...census.loops import outermost_loop
from ...census.roots import Root, Roots
from ...frames import line_of
from .reach import may_reach, names_in
from .search import Search

_MAX_RECORD_LENGTH = 32  # a longer container is a collection, whose items are not named
_MAX_STEPS = 10
_MAX_LENGTH = 160
_AVERAGE = re.compile(r"(?<![a-zA-Z])ema(?![a-z])|EMA|Ema(?![a-z])|Averaged|MovingAverage|shadow")


class Holder(NamedTuple):
    root: Root
    steps: tuple[str, ...]  # from the variable: ".history", "['loss']"
    path: list[Any]  # the objects from the variable's value down to the holder

    def name(self) -> str | None:
        if not self.root.name:
            return None
        scope, is_local, _ = self.root.scope.partition(".<locals>")
        if is_local and self.root.name == "self":
            name = introspect.name_of(type(self.root.value))
        elif is_local or scope == "__main__":
            name = self.root.name
        else:
            name = self.root.path()
        return (name + "".join(self.steps))[-_MAX_LENGTH:]

    def is_average(self) -> bool:
        classes = [introspect.name_of(type(value)) for value in self.path]
        return bool(_AVERAGE.search(" ".join([self.name() or "", *classes])))


class Names:
    def __init__(self, search: Search, roots: Roots, stack: list[FrameType]) -> None:
        self._search = search
        self._roots = roots
        self._lines = Lines()
        self._user_stack = [frame for frame in stack if roots.is_user_frame(frame)]
        self._holders: dict[int, Holder] = {}  # by the id of a sequence

    def of_object(self, value: Any) -> Holder:
        """Follows every step that has a name, as in `text_encoders[0]`."""
        return self._follow(value, into_collections=True)

    def of_tensor(self, tensor: Any) -> Holder:
        """Stops at a collection, as in `trainer.history`."""
        parent = self._search.parent_of(tensor)
        if type(parent) is Root or introspect.container_type(parent) in (None, dict):
            return self._follow(tensor, into_collections=False)
        if id(parent) not in self._holders:
            self._holders[id(parent)] = self._follow(parent, into_collections=False)
        return self._holders[id(parent)]

    def line(self, holder: Holder, *, where_filled: bool = False) -> str | None:
        """The user's line that made the holder, or that adds to it."""
        root, statement = holder.root, None
        attributes = [step for step in holder.steps if step.startswith(".")]
        if where_filled:
            name = attributes[-1] if attributes else root.name
            statement = self._lines.addition(self._user_code(holder), name)
        if attributes and not statement:
            statement = self._lines.attribute_assignment(self._user_code(holder), attributes[-1])
        if statement := statement or self._assignment(root):
            return statement.line()
        if root.scope == "__main__" and self._roots.notebook_namespace() is not None:
            return assigning_line(root.name)
        frames = self._user_stack
        if root.frame in frames:  # the variable is a parameter, so its value is the caller's
            frames = frames[: max(frames.index(root.frame), 1)]
        return line_of(frames[-1]) if frames else None

    def deleted_variable(self, holder: Holder) -> str | None:
        """After `models = [a, b]` and `del b`, this is "b" for `models[1]`."""
        frame, statement = holder.root.frame, self._assignment(holder.root)
        if frame is None or statement is None or not holder.steps:
            return None
        dropped = [n for n in statement.reads if self._lines.was_dropped(frame, n, statement)]
        index = holder.steps[0][1:-1]
        if index.isdecimal() and len(statement.reads) == introspect.length_of(holder.path[0]):
            dropped = [name for name in dropped if name == statement.reads[int(index)]]
        return dropped[0] if dropped else None

    def variables_holding(self, value: Any) -> list[str]:
        names = (Holder(root, (), []).name() for root in self._roots_of(value))
        return list(dict.fromkeys(filter(None, names)))

    def is_out_of_reach(self, holder: Holder, parts: list[Any]) -> bool:
        """Whether only one name leads to `parts`, and the running code does not read it."""
        frame = holder.root.frame
        if holder.steps:
            return self._is_unread_attribute(holder, parts)
        if frame is None or frame not in self._user_stack:
            return False
        if self._lines.may_read_soon(frame, holder.root.name):
            return False
        return all(root is holder.root for part in parts for root in self._roots_of(part))

    def being_assigned(self) -> str | None:
        """The variable or attribute that the user's running statement will set."""
        writes = self._lines.running(self._user_stack[-1]).writes if self._user_stack else []
        return writes[0].lstrip(".") if writes else None

    def _is_unread_attribute(self, holder: Holder, parts: list[Any]) -> bool:
        *outer, module = holder.path
        owner = next((value for value in outer[::-1] if type(value) is not dict), None)
        if not holder.steps[-1].startswith(".") or not self._roots.is_user_class(type(owner)):
            return False
        others = (other for part in parts for other in self._search.other_parents[id(part)])
        paths = (self._search.path_to(value)[1] for value in (*others, *parts))
        if not all(any(value is module for value in path) for path in paths):
            return False
        return not may_reach(holder.steps[-1][1:], owner, self._names_read_later(), self._roots)

    def _names_read_later(self) -> Iterator[str]:
        """A frame that a loop or a library has called may be called again, so all of it counts."""
        may_repeat, previous = False, None
        for frame in self._user_stack:
            may_repeat |= previous is not None and frame.f_back is not previous
            if may_repeat:
                yield from names_in(frame.f_code)
            else:
                yield from (name for s in self._lines.coming(frame) for name in s.reads)
                for nested in introspect.nested_codes(frame.f_code):
                    if nested.co_name.startswith("<"):
                        yield from names_in(nested)
            may_repeat, previous = may_repeat or outermost_loop(frame) is not None, frame

    def _roots_of(self, value: Any) -> list[Root]:
        root, path = self._search.path_to(value)
        parents = [other for held in path for other in self._search.other_parents[id(held)]]
        return [root, *(self._search.path_to(parent)[0] for parent in parents)]

    def _assignment(self, root: Root) -> Statement | None:
        if root.frame is None or not self._roots.is_user_frame(root.frame):
            return None
        return self._lines.assignment(root.frame, root.name)

    def _user_code(self, holder: Holder) -> list[CodeType]:
        """The functions that are likely to write to the holder, the likeliest first."""
        classes = [base for value in holder.path[::-1] for base in introspect.mro_of(type(value))]
        members = [introspect.members_of(c) for c in classes if self._roots.is_user_class(c)]
        frame = holder.root.frame
        # A module that has finished running has no code, and a cell's lacks the earlier cells'.
        if frame is None or frame.f_globals is self._roots.notebook_namespace():
            members += self._roots.user_namespaces_named(holder.root.scope)
        codes = [f.__code__ for m in members for f in list(m.values()) if type(f) is FunctionType]
        return [*codes, frame.f_code] if frame and self._roots.is_user_frame(frame) else codes

    def _follow(self, value: Any, *, into_collections: bool) -> Holder:
        root, path = self._search.path_to(value)
        steps: list[str] = []
        length, in_attributes = 1, False
        for depth, (parent, child) in enumerate(zip(path, path[1:]), start=2):
            if in_attributes:
                step = entry_accessor(parent, child)
            elif introspect.container_type(parent) is None:
                step = attribute_accessor(parent, child)
            elif into_collections or _is_field(parent, child, is_last=child is value):
                step = item_accessor(parent, child)
            else:
                step = None
            if step is None or len(steps) == _MAX_STEPS or steps[-2:] == [step, step]:
                break
            in_attributes = step == "" or step in MODULE_DICTS
            if not in_attributes:
                steps.append(step)
                length = depth
        return Holder(root, tuple(steps), path[:length])


def _is_field(container: Any, child: Any, *, is_last: bool) -> bool:
    """Whether `child` is a distinct part of `container`, and not one of many similar items."""
    if (introspect.length_of(container) or 0) > _MAX_RECORD_LENGTH:
        return False
    is_collection = introspect.container_type(child) is not None
    if is_last and not is_collection:
        return False
    if introspect.container_type(container) is dict:
        keys = dict.keys(container)
        return is_collection and all(type(key) is str and key.isidentifier() for key in keys)
    similar = sum(type(item) is type(child) for item in introspect.items_of(container))
    return similar == 1 and not is_collection
