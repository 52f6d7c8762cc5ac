"""Describes holders for the watcher: their figures, their bounds and their lines."""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from itertools import islice
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from .. import cells
from ..frames import line_of
from ..memory_stats import MiB
from . import cycles, garbage, introspect, keepers
from .growth import GrowthHistory
from .holders import Holder
from .lines import Lines
from .notebook import Store
from .roots import Root, Roots
from .sites import files
from .sites.query import HolderQuery, Site
from .walk import Node

if TYPE_CHECKING:
    from .sites.search import Sites

_MAX_HOLDERS_WITH_LINE = 8
_MAX_REMEMBERED_PATHS = 1000
_MAX_TEXT_LENGTH = 200
_MIN_SPIKE = 16 * MiB
_MIN_GARBAGE = 4 * MiB
_MIN_COPIED_BY_FORKS = 12 * MiB
_MIN_REPEATED_HOOKS = 8
_TYPE_NAMES = {"_lru_cache_wrapper": "lru_cache", "cycle": "itertools.cycle", "Tensor": "tensor"}
_LAST_NAME = re.compile(r"(?:\.<\w+>)?(\.?\w+)(?:\[[^\]]*\])*$")

_additions: dict[str, Site | None] = {}  # by the path of the holder


class Descriptions:
    """The job's source is searched only for a holder that has grown, so seldom in a healthy job."""

    def __init__(
        self, roots: Roots, nodes: list[Node], memory: GrowthHistory, moment: str, steps: int
    ) -> None:
        self._roots = roots
        self._nodes = nodes
        self._memory = memory
        self._is_routine = moment in ("step", "batch")
        self._may_fork = moment != "batch"
        # Whether later censuses are compared with this one.
        self._is_baseline = self._is_routine or (steps == 0 and moment != "inventory")
        self._is_first = not memory.scores
        self._all_sites: Sites | None = None
        self._searches_left = _MAX_HOLDERS_WITH_LINE
        for frame in roots.user_frames() if self._is_first else ():
            files.source_of(frame.f_code.co_filename)  # before the user edits it for the next run

    @property
    def _sites(self) -> Sites:
        if self._all_sites is None:
            self._all_sites = self._sites_among([node.value for node in self._nodes])
        return self._all_sites

    def _sites_among(self, objects: list[Any]) -> Sites:
        from .sites.search import Sites  # few healthy jobs need it

        return Sites(self._roots, self._roots.user_frames(), objects)

    def of_holders(self, holders: list[Holder], root_of: dict[Node, Root]) -> list[dict[str, Any]]:
        stores = {store.name: store for store in self._roots.notebook_stores()}
        described = []
        for index, holder in enumerate(holders):
            root = root_of[holder.root]
            if store := stores.get(root.path()):
                described.append(self._describe_store(holder, store))
            else:
                described.append(self._describe(holder, root, index))
        scores = self._memory.scores
        if len(scores) > _MAX_REMEMBERED_PATHS:
            scores.clear()
            _additions.clear()
        scores[""] = 0
        if self._is_baseline:
            scores.update((holder.path, holder.score) for holder in holders)
        return described

    def of_garbage(
        self, dead: list[Any], nodes: list[Node], link: cycles.Link | None
    ) -> dict[str, Any]:
        """`link` closes the cycle, if that is known already."""
        totals: dict[str, float] = defaultdict(float)
        sizes: dict[int, float] = defaultdict(float)
        for node in nodes:
            node.accumulate_into(totals)
            amounts = node.amounts or {}
            size = node.size + sum(amounts.get(field, 0) for field in ("bytes", "shared", "device"))
            sizes[id(_path_to(node)[0])] += size + amounts.get("graphs", 0) * MiB
        fields = {"kind": truncate(garbage.most_common_kind(dead)), **_message_fields(totals)}
        if link is None and sum(sizes.values()) >= _MIN_GARBAGE:
            link = cycles.closing_link(dead, sizes, self._roots)
        if link is None:
            return fields
        keeper = keepers.keeper_of(link.path(), [])
        return {
            **fields,
            "kind": truncate(garbage.most_common_kind([link.owner])),
            "path": truncate(link.path()),
            "keeper": keeper and keeper.name,
            "item_kind": keepers.kind_name(type(link.value)),
            "addition": _addition_fields(self._site_of_link(link)),
        }

    def _describe_store(self, holder: Holder, store: Store) -> dict[str, Any]:
        """Its line is that of its largest part."""
        scores = {id(node.value): node.score for node in self._nodes if node.parent is holder.root}
        largest = max(store.parts, key=lambda part: scores.get(id(part.value), 0), default=None)
        fields = {"path": store.name, "keeper": store.keeper, "line": largest and largest.line}
        return {**fields, **_message_fields(holder.totals)}

    def _describe(self, holder: Holder, root: Root, index: int) -> dict[str, Any]:
        value = holder.node.value
        kind = introspect.name_of(type(value))
        *owners, _ = _path_to(holder.node)
        name = _LAST_NAME.search(holder.path)
        is_variable = bool(name) and (not owners or ".<" in (name[0] if name else ""))
        query = HolderQuery(
            [node.value for node in holder.nodes],
            owners,
            (name[1].lstrip(".") if is_variable else name[1]) if name else "",
            str(root.frame.f_globals.get("__name__")) if root.frame else root.scope,
            has_graphs=4 * holder.totals["graphs"] > holder.totals["tensors"],
            spans_steps=holder.totals["graph_steps"] > 0,
            keeper=keepers.keeper_of(holder.path, [*owners, value]),
        )
        path, site = holder.path, None
        if self._searches_left > 0 and self._may_be_accumulating(holder, query):
            self._searches_left -= 1
            if root.name:
                site = _additions[path] = self._addition(query, root)
            elif type(value) is list:
                path, site = self._sites.running_collection() or ("", None)
            elif query.keeper:
                path, site = "", self._sites.addition(query)
        elif root.name and index < _MAX_HOLDERS_WITH_LINE:
            site = _additions.get(path)
        if site and site.how == "hook":
            query = query._replace(keeper=keepers.HOOKS)
        # The assignment's line matters for short-lived holders, and is slow to find.
        wants_line = not self._is_routine and index < _MAX_HOLDERS_WITH_LINE and root.name
        items, max_items = _items_and_bound(value)
        return {
            "path": (truncate(path) or None) if root.name or site else None,
            "kind": truncate(_TYPE_NAMES.get(kind, kind)),
            "line": truncate(self._assigning_line(holder, query, root)) if wants_line else None,
            "items": items and sum(_items_and_bound(x)[0] or 0 for x in query.values),
            "max_items": max_items and max_items * len(holder.nodes),
            "instances": len(holder.nodes) if len(holder.nodes) > 1 else None,
            "item_kind": truncate(_item_kind(value)) if site else None,
            "keeper": query.keeper and query.keeper.name,
            "addition": _addition_fields(site),
            **_message_fields(holder.totals),
        }

    def _has_grown(self, holder: Holder) -> bool:
        if self._is_first and self._is_routine:
            return False
        before = self._memory.scores.get(holder.path, 0)
        return holder.score >= before + max(MiB / 2, before / 50)

    def _may_be_accumulating(self, holder: Holder, query: HolderQuery) -> bool:
        """Whether code may keep adding to the holder, as opposed to having just created it."""
        is_unsearched = holder.path not in _additions
        if (
            is_unsearched
            and self._may_fork
            and holder.totals["small_objects"] >= _MIN_COPIED_BY_FORKS
        ):
            return holder.totals["modules"] == 0
        if query.spans_steps:
            return is_unsearched or self._has_grown(holder)
        is_collection = (introspect.length_of(holder.node.value) or 0) > 1 or query.keeper
        is_state = "param_groups" in introspect.dict_of(query.owner())  # an optimizer's
        is_known = holder.path in self._memory.scores
        return bool(is_known or (is_collection and not is_state)) and self._has_grown(holder)

    def _addition(self, query: HolderQuery, root: Root) -> Site | None:
        site = self._sites.addition(query)
        if site is None and root.frame is not None and self._roots.is_user_frame(root.frame):
            statement = Lines().addition([root.frame.f_code], query.name)  # it may have no source
            return Site(statement.line(), "item") if statement else None
        if site is None and root.frame is not None:  # a library's loop gathers it
            callers = [frame for frame in self._roots.user_frames() if _calls(frame, root.frame)]
            return Site(line_of(callers[-1]), "call") if callers else None
        return self._repeated_hook_registration(site, query) or site

    def _repeated_hook_registration(self, site: Site | None, query: HolderQuery) -> Site | None:
        """If the statement is in a hook that is registered again and again, that is the mistake."""
        if site is None or query.keeper is keepers.HOOKS:
            return None
        for node in self._nodes:
            if (node.amounts or {}).get("hooks", 0) >= _MIN_REPEATED_HOOKS:
                hook = next(reversed(dict.values(node.value)), None)
                if self._sites.is_in_function(site, hook):
                    *owners, table = _path_to(node)
                    hooks = HolderQuery([table], owners, "", query.module, keeper=keepers.HOOKS)
                    found = self._sites.addition(hooks)
                    return found and found._replace(how="hook")
        return None

    def _assigning_line(self, holder: Holder, query: HolderQuery, root: Root) -> str | None:
        if not query.owners and root.frame is not None:
            is_users = self._roots.is_user_frame(root.frame)
            statement = Lines().assignment(root.frame, root.name) if is_users else None
            if statement is None and root.frame.f_globals is self._roots.notebook_namespace():
                return cells.assigning_line(root.name) if root.scope == "__main__" else None
            return statement.line() if statement else None
        is_new = holder.score >= _MIN_SPIKE and self._has_grown(holder)
        site = self._sites.assignment(query) if is_new else None
        return site.line if site else None

    def _site_of_link(self, link: cycles.Link) -> Site | None:
        if type(link.owner) is FrameType:
            return self._sites.in_function(link.owner, link.name)
        if type(link.owner) is FunctionType:
            code = link.owner.__code__
            is_users = self._roots.user_namespaces_named(str(link.owner.__module__))
            return Site(f"{code.co_filename}:{code.co_firstlineno}", "assign") if is_users else None
        return self._sites_among([link.owner]).closing(link.owner, link.name, link.value)


def _path_to(node: Node | None) -> list[Any]:
    values: list[Any] = []
    while node is not None and len(values) < 100:
        values.append(node.value)
        node = node.parent
    return values[::-1]


def _calls(caller: FrameType, frame: FrameType | None) -> bool:
    while frame is not None and frame is not caller:
        frame = frame.f_back
    return frame is not None


def _items_and_bound(value: Any) -> tuple[int | None, int | None]:
    kind = type(value)
    if keepers.kind_name(kind) == "functools._lru_cache_wrapper":
        info = kind.cache_info(value)
        return info.currsize, info.maxsize
    bound = vars(deque)["maxlen"].__get__(value) if issubclass(kind, deque) else None
    return introspect.length_of(value), bound


def _item_kind(container: Any) -> str | None:
    base = introspect.container_type(container)
    if base is None:
        return None
    try:
        items = [*islice(dict.values(container) if base is dict else base.__iter__(container), 16)]
    except RuntimeError:  # another thread has changed the container
        return None
    kinds = Counter(keepers.kind_name(type(item)) for item in items)
    return kinds.most_common(1)[0][0] if kinds else None


def _addition_fields(site: Site | None) -> dict[str, Any] | None:
    return {**site._asdict(), "line": truncate(site.line)} if site else None


def _message_fields(totals: dict[str, float]) -> dict[str, int]:
    totals = {**totals, "bytes": totals.get("bytes", 0) + totals.get("small_objects", 0)}
    return {name: round(amount) for name, amount in totals.items() if amount >= 0.5}


def truncate(text: str | None) -> str | None:
    if text is None or len(text) <= _MAX_TEXT_LENGTH:
        return text
    return "..." + text[-_MAX_TEXT_LENGTH:]
