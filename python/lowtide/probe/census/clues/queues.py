"""Finds the work and results that wait in the standard library's queues, executors and pools."""

from __future__ import annotations

import gc
import re
import sys
from collections import Counter, defaultdict, deque
from types import CellType, CodeType, FrameType, GeneratorType
from typing import Any

from ...stack import frames_of
from .. import introspect
from ..holders import Attribution, Holder
from ..lines import Statement
from ..loops import innermost_loop
from ..roots import Root
from ..walk import Children, Node, Visitor, referents
from .user_code import UserCode

_QUEUES = {
    ("queue", "Queue"): "queue",
    ("_queue", "SimpleQueue"): "queue",
    ("asyncio.queues", "Queue"): "asyncio",
    ("multiprocessing.queues", "Queue"): "process_queue",
    ("multiprocess.queues", "Queue"): "process_queue",
    ("concurrent.futures.thread", "ThreadPoolExecutor"): "executor",
    ("concurrent.futures.process", "ProcessPoolExecutor"): "executor",
    ("multiprocessing.pool", "Pool"): "pool",
    ("multiprocess.pool", "Pool"): "pool",
    ("multiprocessing.pool", "IMapIterator"): "pool_imap",
    ("multiprocess.pool", "IMapIterator"): "pool_imap",
}
# The attributes in which each kind keeps what waits.
_STORES = {
    "queue": ("queue",),
    "asyncio": ("_queue",),
    "process_queue": ("_buffer",),
    "executor": ("_work_queue", "_pending_work_items"),
    "pool": ("_taskqueue", "_inqueue"),
    "pool_imap": ("_items", "_unsorted"),
}
_PUTS = (".put", ".put_nowait")
_PRODUCERS = {
    **dict.fromkeys(("queue", "asyncio", "process_queue"), _PUTS),
    "executor": (".submit", ".run_in_executor", ".map", ".async_save", "async_save"),
    "executor_map": (".map", ".submit", "as_completed", ".as_completed"),
    "pool": (".apply_async", ".map_async", ".starmap_async", ".imap", ".imap_unordered"),
    "pool_imap": (".imap", ".imap_unordered"),
    "deque": (".append", ".appendleft", ".extend"),
    "threads": ("Thread", ".Thread", ".start"),
}
_COMMON_METHODS = (".map", ".append", ".appendleft", ".extend")  # other things have them too
# What a producer calls to wait for its consumer: on anything, by the queue's kind, or on the queue.
_WAITS = (".acquire", ".wait", "wait", ".qsize")
_WAITS_BY_KIND = {"executor": ".result", "pool": ".get"}
_WAITS_ON_QUEUE = (".get", ".join", ".empty", ".full", "len")
_ENDS_A_QUEUE = re.compile(r"(?i).*(sentinel|stop|done|end|poison|eof).*")
_LAZY_CALLS = frozenset(("map", "imap", "imap_unordered", "as_completed"))
_POOL_MODULES = (
    "asyncio.",
    "concurrent.",
    "multiprocessing.",
    "multiprocess.",
    "queue.",
    "threading.",
)
_MAX_SLICE = 40  # results of one of several calls of `imap` in a loop
_UNBOUNDED = 2**15 - 1  # multiprocessing's `maxsize` by default is at least this


class _Waiting(list[Any]):
    """Stands between a queue and its items in the walk. No expression leads to it, so the holder's
    path ends at the queue."""

    __slots__ = ("capacity", "count_waiting", "kind")

    def __init__(self, kind: str, stores: list[Any], waiting: int, capacity: int | None) -> None:
        super().__init__(stores)
        self.kind, self.count_waiting, self.capacity = kind, waiting, capacity


def is_fallback_name(root: Root) -> bool:
    """Whether the root should name an object only if no other root does. That holds for a variable
    of a pool's own threads, and for a queue passed to a function: its creator has a better name."""
    if root.frame is None or not (_kind_of(type(root.value)) or type(root.value) is GeneratorType):
        return root.scope.startswith(_POOL_MODULES)
    code = root.frame.f_code
    handed = (*code.co_varnames[: code.co_argcount], *code.co_freevars)
    return root.scope.startswith(_POOL_MODULES) or root.name in handed


class Queues:
    """Must not refer to the walk: that would form a cycle, and keep the job's objects alive."""

    def __init__(self, code: UserCode) -> None:
        self._code = code
        self._map_codes = _codes_of_lazy_maps()
        self._unnamed: list[Any] | None = None

    def visitor_for(self, kind: type) -> Visitor | None:
        if kind is GeneratorType:
            return self._generator if self._map_codes else None
        return self._queue if _kind_of(kind) else None

    def describe(self, attribution: Attribution, root_of: dict[Node, Root]) -> dict[Holder, Any]:
        """The `queue` field of each holder that is mostly a queue."""
        stores: dict[Holder | None, list[Node]] = defaultdict(list)
        for node, holder in attribution.holder_of.items():
            if node is not None and node.parent is not None and type(node.value) is _Waiting:
                whole = node.parent if node.value.kind == "process_queue" else node
                stores[holder] += [node] if whole.score >= holder.score / 2 else []
        threads, fields, seen = _Threads(), {}, set()
        for holder in attribution.holders[:40]:
            if nodes := stores.get(holder):
                # An executor's results count before its tasks, and both before its inner queue.
                store = max(nodes, key=lambda n: (n.value.kind.endswith("map"), n.score)).value
                fields[holder] = self._state(
                    holder, store.kind, store.count_waiting, store.capacity
                )
            elif (group := threads.group_of(root_of[holder.root].frame)) is not None:
                count = threads.counts[group] if holder.path not in seen else 0
                seen.add(holder.path)
                fields[holder] = self._state(holder, "threads", count, None, group.co_name)
            elif self._is_drained_by_thread(holder, threads):
                length = introspect.length_of(holder.node.value) or 0
                fields[holder] = self._state(holder, "deque", length, None)
        return fields

    def _queue(self, node: Node) -> Children:
        value, kind = node.value, _kind_of(type(node.value))
        state = introspect.dict_of(value)
        stores = [state[name] for name in _STORES[kind] if name in state]
        if kind == "queue" and not stores:  # a SimpleQueue
            return [_Waiting(kind, list(referents(node)[0]), _length(value), None)], 1
        others = [item for item in list(state.values()) if not any(item is s for s in stores)]
        waiting = sum(map(_length, stores))
        if kind == "process_queue":  # the pipe has more, and their tensors are in shared memory
            waiting = max(waiting, _items_in_transit(state))
            node.add("queued", waiting)
        elif kind in ("executor", "pool"):
            stores += self._iterators_of(kind, state)
        capacity = _capacity(state) or next(
            filter(None, (_capacity(introspect.dict_of(store)) for store in stores)), None
        )
        store = _Waiting(kind, stores, waiting, capacity)
        return [store, *others], 1 + len(others)

    def _generator(self, node: Node) -> Children:
        children, count = referents(node)
        if not any(node.value.gi_code is code for code in self._map_codes):
            return children, count
        held = [*children, *gc.get_referents(*(c for c in children if type(c) is CellType))]
        done = max((sum(map(_is_finished, introspect.items_of(x))) for x in held), default=0)
        return [_Waiting("executor_map", list(children), done, None)], 1

    def _iterators_of(self, kind: str, state: dict[Any, Any]) -> list[Any]:
        """In `for x in pool.imap(...)`, only the interpreter's stack refers to the iterator. Asking
        the collector takes a pass over all objects, but writes to none of them."""
        if self._unnamed is None:
            names = {name for frame in self._code.frames for name in frame.f_code.co_names}
            kinds = _types_of_pool_iterators()
            targets = [*kinds, *self._map_codes] if names & _LAZY_CALLS else []
            self._unnamed = gc.get_referrers(*targets) if targets else []
        if kind == "pool":
            cache = state.get("_cache")
            found = [*introspect.items_of(cache), *self._unnamed]
            iterators = [x for x in found if _kind_of(type(x)) == "pool_imap"]
            return [x for x in iterators if introspect.dict_of(x).get("_cache") is cache]
        return [x for x in self._unnamed if type(x) is GeneratorType]

    def _state(
        self, holder: Holder, kind: str, waiting: int, capacity: int | None, name: str = ""
    ) -> dict[str, object]:
        state: dict[str, object] = {"kind": kind, "waiting": waiting, "capacity": capacity}
        names = _last_name_of(holder) if not name else {name, f".{name}"}
        if (found := self._producer(kind, names)) is not None:
            state["line"] = found[1].line()
            state["is_throttled"] = self._is_throttled(kind, waiting, names, *found)
        return state

    def _producer(self, kind: str, names: set[str]) -> tuple[CodeType, Statement] | None:
        """The statement that names the holder comes first. A thread may know it by another name."""
        methods = _PRODUCERS[kind]

        ranked = []
        for code, statement in self._code.naming(*methods):
            method = next(method for method in methods if method in statement.reads)
            is_named = not names.isdisjoint((*statement.reads, *statement.writes))
            may_run = statement in self._code.may_run()
            is_common = method in _COMMON_METHODS and not (kind == "executor_map" and may_run)
            if not _puts_an_end_mark(statement) and (is_named or (may_run and not is_common)):
                ranked.append(((not may_run, not is_named, methods.index(method)), code, statement))
        return min(ranked, key=lambda entry: entry[0])[1:] if ranked else None

    def _is_throttled(
        self, kind: str, waiting: int, names: set[str], code: CodeType, producer: Statement
    ) -> bool:
        loop = innermost_loop(code, producer.offset)
        statements = self._code.lines.statements_in(code)
        around = [s for s in statements if s is not producer and (not loop or s.offset in loop)]
        if kind.endswith("map"):  # each pass of a loop hands it a slice of the inputs
            slices = {"islice", ".islice", *(name for s in around for name in s.writes)}
            return bool(loop and slices.intersection(producer.reads)) and waiting <= _MAX_SLICE
        waits = {*_WAITS, _WAITS_BY_KIND.get(kind)}
        reads = [set(statement.reads) for statement in around]
        return any(r & waits or (r & names and r.intersection(_WAITS_ON_QUEUE)) for r in reads)

    def _is_drained_by_thread(self, holder: Holder, threads: _Threads) -> bool:
        """A deque or a list that one thread adds to, and another pops from."""
        value, names = holder.node.value, _last_name_of(holder)
        if not (type(value) is list or (type(value) is deque and value.maxlen is None)):
            return False
        if len(threads.stacks) < 2 or (adding := self._producer("deque", names)) is None:
            return False
        for code, statement in self._code.naming(".popleft", ".pop"):
            if not names.isdisjoint(statement.reads):
                return any(code in stack and adding[0] not in stack for stack in threads.stacks)
        return False


class _Threads:
    """The job's threads, grouped by the function that each was started to run."""

    def __init__(self) -> None:
        self.stacks: list[list[CodeType]] = []
        self.counts: Counter[CodeType] = Counter()
        self._groups: dict[int, CodeType] = {}  # by the id of a frame
        # No variable may hold this function's own frame, which would then be in a cycle.
        for frames in list(map(frames_of, sys._current_frames().values())):
            self.stacks += [[frame.f_code for frame in frames]] if frames else []
            own = [frame for frame in frames if frame.f_globals.get("__name__") != "threading"]
            if not own or own[0] is frames[0]:
                continue
            if not f"{own[0].f_globals.get('__name__')}.".startswith(_POOL_MODULES):  # not a pool's
                self.counts[own[0].f_code] += 1
                self._groups.update(dict.fromkeys(map(id, frames), own[0].f_code))

    def group_of(self, frame: FrameType | None) -> CodeType | None:
        group = self._groups.get(id(frame))
        return group if group is not None and self.counts[group] > 1 else None


def _kind_of(kind: type) -> str:
    names = ((introspect.module_of(b), introspect.name_of(b)) for b in introspect.mro_of(kind))
    return next((_QUEUES[name] for name in names if name in _QUEUES), "")


def _codes_of_lazy_maps() -> list[CodeType]:
    futures = sys.modules.get("concurrent.futures._base")
    functions: tuple[Any, Any] = (
        getattr(getattr(futures, "Executor", None), "map", None),
        getattr(futures, "as_completed", None),
    )
    if not all(hasattr(function, "__code__") for function in functions):
        return []
    executor_map, as_completed = (function.__code__ for function in functions)
    nested = introspect.nested_codes(executor_map)
    return [as_completed, *(code for code in nested if code.co_name == "result_iterator")]


def _types_of_pool_iterators() -> list[type]:
    pools = [sys.modules.get(name) for name in ("multiprocessing.pool", "multiprocess.pool")]
    names = ("IMapIterator", "IMapUnorderedIterator")
    return [getattr(pool, name) for pool in pools for name in names if hasattr(pool, name)]


def _length(store: Any) -> int:
    simple = getattr(sys.modules.get("_queue"), "SimpleQueue", None)
    if simple is not None and issubclass(type(store), simple):
        return int(simple.qsize(store))
    inner = introspect.dict_of(store).get("queue")
    return introspect.length_of(store) or introspect.length_of(inner) or 0


def _capacity(state: dict[Any, Any]) -> int | None:
    limit = state.get("maxsize", state.get("_maxsize"))
    return limit if type(limit) is int and 0 < limit < _UNBOUNDED else None


def _items_in_transit(state: dict[Any, Any]) -> int:
    """What `qsize` gives: all that any process has put, and none has got yet."""
    semaphore: Any = introspect.dict_of(state.get("_sem")).get("_semlock")
    limit = state.get("_maxsize")
    if introspect.name_of(type(semaphore)) != "SemLock" or type(limit) is not int:
        return 0
    return int(limit - semaphore._get_value())


def _is_finished(future: Any) -> bool:
    state = introspect.dict_of(future).get("_state")
    return type(state) is str and state == "FINISHED"


def _last_name_of(holder: Holder) -> set[str]:
    name = re.findall(r"\.(\w+)", "." + holder.path)[-1:]
    return {form for found in name for form in (found, f".{found}")}


def _puts_an_end_mark(statement: Statement) -> bool:
    """`queue.put(None)` or `queue.put(STOP)`."""
    at = next((i for i, read in enumerate(statement.reads) if read in _PUTS), None)
    items = statement.reads[at + 1 :] if at is not None else ["an item"] * 2
    return not items or (len(items) == 1 and bool(_ENDS_A_QUEUE.fullmatch(items[0])))
