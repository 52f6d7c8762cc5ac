"""Describes where a holder's copy of the weights comes from: `CopyOrigin` in records/copies.h."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from ...memory_stats import MiB
from .. import introspect
from ..holders import Holder
from ..roots import Root, Roots
from ..tensors import FoundStorage
from ..walk import Node
from ..weights import WeightAnalysis
from . import uses
from .models import LiveModels
from .references import References
from .running import RunningCode, library_methods
from .scopes import Scope, Site, Sources, callee, calls_in, name_of, nodes_in, targets_of
from .tracing import Tracer

Fields = dict[str, Any]
_MIN_BYTES = 16 * MiB
_MAX_ORIGINS = 8
_MAX_REFERENCES = 12
_BUFFERS = ("BytesIO", "bytes", "bytearray")
_READERS = ("get", "int", "range")
_COMPREHENSIONS = (ast.ListComp, ast.DictComp, ast.GeneratorExp)
_LAST_ATTRIBUTE = re.compile(r"\.(\w+)(\[[^.]*\])*$")


class Origins:
    def __init__(
        self,
        roots: Roots,
        root_of: dict[Node, Root],
        weights: WeightAnalysis,
        holder_of: dict[Node | None, Holder],
        moment: str,
        steps: int,
    ) -> None:
        self._roots = roots
        self._root_of = root_of
        self._objects = objects = weights.objects
        self._weights = weights
        self._holder_of = holder_of
        self._moment = moment
        self._steps = steps
        self._sources = Sources()
        self._models = LiveModels(objects, weights, root_of)
        self._running = RunningCode(self._sources, roots, self._models)
        self._described = 0

    def of_holder(self, holder: Holder) -> Fields | None:
        root = self._root_of[holder.root]
        kind = self._kind_of(holder)
        if kind is None or self._described >= _MAX_ORIGINS:
            return None
        self._described += 1
        if kind == "trainer":
            return self._of_trainer()
        scopes, name, site = self._find(holder, root, kind)
        fields: Fields = {"library": self._library_of(root)}
        if kind == "idle" or (kind == "checkpoint" and self._moment == "step"):
            fields.update(self._references_to(holder))
        if site is None:
            return _without_blanks(fields)
        if not scopes:  # the statement is still running, so it has assigned nothing yet
            scopes, name = [site.scope], next(map(name_of, targets_of(site.statement)), "")
            is_result = site.call or not root.name or kind == "model"
            fields["variable"] = is_result and self._running.variable_of(site)
        used = uses.Uses(self._sources, scopes, name, site)
        if kind == "checkpoint":
            fields.update(self._of_checkpoint(holder, site, used))
        elif kind == "bytes":
            site = used.saves[0] if used.saves and not site.call else site
        elif kind != "idle":
            fields.update(self._of_copy(holder, site, used))
        if kind == "model":
            fields.update(self._of_model(holder, site))
        return _without_blanks({"line": site.line(), "call": callee(site.call), **fields})

    def of_running_code(self) -> Fields | None:
        """For memory that has no holder yet, as while a list or a model is being built."""
        if self._moment == "step" or not self._steps:
            return None
        running, fields = self._running, {}
        if site := running.model_being_built:
            fields = self._of_unfinished_model(site)
            fields["builds_model"] = bool(fields) or running.builds_a_live_model()
        elif (site := running.innermost()) and (copying := self._copy_being_made(site)):
            site, name = copying, next(map(name_of, targets_of(site.statement)), "")
            fields = self._of_uses(site, uses.Uses(self._sources, [site.scope], name, site))
        else:
            site = running.model_call()
        if site is None:
            return None
        is_building = fields or any(
            isinstance(n, _COMPREHENSIONS) for n in nodes_in(site.statement)
        )
        if is_building and running.is_running(site):
            fields["variable"] = running.variable_of(site)
        return _without_blanks({"line": site.line(), "call": callee(site.call), **fields})

    def _copy_being_made(self, site: Site) -> Site | None:
        copying = self._tracer("tensors").of_statement(site.scope, site.statement)
        is_here = copying and copying.statement is site.statement and uses.source_of(copying)
        return copying if is_here else None

    def _kind_of(self, holder: Holder) -> str | None:
        totals = holder.totals
        size = totals.get("bytes", 0) + totals.get("device", 0)
        if totals.get("loaded", 0) >= _MIN_BYTES and not self._is_model_being_built(holder):
            return "checkpoint"
        if totals.get("like_weights", 0) >= _MIN_BYTES:
            is_model = totals.get("modules") or self._is_model_being_built(holder)
            return "model" if is_model else "tensors"
        if totals.get("unused"):
            return "idle" if self._steps > 1 else None  # no call has been traced before that
        if size < _MIN_BYTES or self._moment == "step":
            return None
        if introspect.name_of(type(holder.node.value)) in _BUFFERS:
            return "bytes"
        if self._moment == "save":
            return "tensors" if self._new_bytes(holder) >= _MIN_BYTES else None
        is_trainers = self._library_of(self._root_of[holder.root]) == "transformers"
        return "trainer" if is_trainers and self._new_bytes(holder, size) >= _MIN_BYTES else None

    def _is_model_being_built(self, holder: Holder) -> bool:
        root = self._root_of[holder.root]
        return not self._is_users(root) and self._running.model_being_built is not None

    def _find(self, holder: Holder, root: Root, kind: str) -> tuple[list[Scope], str, Site | None]:
        """The scopes that use the holder's name, that name, and the statement that built it."""
        building = self._running.model_being_built if kind == "model" else None
        if building and (not self._is_users(root) or self._running.is_inside(root.frame, building)):
            return [], "", building
        by_attribute = self._find_by_attribute(holder, root, kind)
        if by_attribute and by_attribute[2].call and kind != "model":
            return by_attribute
        if not self._is_users(root):
            site = self._running.innermost()
            copying = site and self._tracer(kind).of_statement(site.scope, site.statement)
            return by_attribute or ([], "", copying or site)
        scopes = self._running.scopes_with(root)
        site = self._tracer(kind).of_variable(scopes, root.name, uses.keeps_the_best)
        if scopes and not (site and site.call):
            site = self._tracer(kind).of_parameter(scopes[0], root.name) or site
        is_whole = site and (site.call or not by_attribute)
        return (scopes, root.name, site) if is_whole or not by_attribute else by_attribute

    def _find_by_attribute(
        self, holder: Holder, root: Root, kind: str
    ) -> tuple[list[Scope], str, Site] | None:
        attribute = _LAST_ATTRIBUTE.search(holder.path.removeprefix(root.path()))
        if attribute is None:
            return None
        name, owners = f".{attribute[1]}", [*_ancestors(holder.node)]
        owner = next((v for v in owners if attribute[1] in introspect.dict_of(v)), None)
        scopes = self._running.scopes_of(owner)
        if site := self._tracer(kind).of_variable(scopes, name, uses.keeps_the_best):
            return scopes, name, site
        # The user calls a library's method, as in `ema.store(model.parameters())`.
        copiers = library_methods(owner, attribute[1], ("clone", "deepcopy"))
        site = self._running.call_of(scopes, copiers)
        return (scopes, name, site) if site else None

    def _of_copy(self, holder: Holder, site: Site, used: uses.Uses) -> Fields:
        if not used.restores and (attribute := _LAST_ATTRIBUTE.search(holder.path)):
            for owner in _ancestors(holder.node):
                writers = library_methods(owner, attribute[1], ("copy_", "load_state_dict"))
                if restore := self._running.call_of([site.scope], writers - {callee(site.call)}):
                    used.restores.append(restore)
        copies = [found.node.value for found in self._storages[holder]]
        return {
            **self._of_uses(site, used),
            "bytes": round(self._new_bytes(holder)),
            "dtype": self._weights.other_dtype(copies),
        }

    def _of_uses(self, site: Site, used: uses.Uses) -> Fields:
        restored = used.restores[-1] if used.restores else None
        saved = used.saves[0] if used.saves else None
        source = uses.source_of(site)
        fields: Fields = {
            "call": callee(site.call),
            "source": source and ast.unparse(source),
            "restored_at": restored and restored.line(),
            "is_swapped_out": bool(restored) and uses.swaps_by_assignment(site),
            "is_best": uses.keeps_the_best(site, bool(restored)),
        }
        if restored:
            fields["for_save"] = uses.saves_between(site, restored, self._running.stack)
        elif saved and uses.weights_may_change(site, saved):
            fields["for_save"] = True
        elif saved and saved.call:
            is_method = callee(saved.call) == "save_pretrained"
            state = saved.call.args[0] if saved.call.args and not is_method else None
            fields.update(
                for_save=source is not None or site.call is not None,
                is_only_saved=uses.only_copies(site) and not used.others,
                writer=callee(saved.call),
                file=uses.path_argument(saved, 0 if is_method else 1),
                is_nested=state is not None and _is_nested(saved.scope, state),
            )
        return fields

    def _of_checkpoint(self, holder: Holder, site: Site, used: uses.Uses) -> Fields:
        loads = used.restores or [
            Site(site.scope, site.statement, call)
            for call in calls_in(site.statement)
            if callee(call) == "load_state_dict"
        ]
        whole = [holder.node.value, *_ancestors(holder.node)]
        checkpoints = [value for value in whole if issubclass(type(value), dict)]
        changes = [use for use in used.others if use.call and callee(use.call) not in _READERS]
        is_by_key = any(
            isinstance(s.call.args[0], ast.Subscript) for s in loads if s.call and s.call.args
        )
        fitting = [c for c in checkpoints if is_by_key or self._is_flat(c)] if not changes else []
        into = next(filter(None, (uses.load_targets(loads, c) for c in fitting)), {})
        if site.scope.frame is None and any(s.scope.node is not site.scope.node for s in loads):
            into = {}  # a helper returns the checkpoint, and cannot see those objects
        return {
            "file": uses.path_argument(site, 0) if site.call else None,
            "into": into,
            # An optimizer would keep the mapped tensors, and a later save may overwrite their file.
            "can_map": callee(site.call) == "load" and sum(t != "None" for t in into.values()) == 1,
        }

    def _is_flat(self, checkpoint: dict[Any, Any]) -> bool:
        values = dict.values(checkpoint)
        return all(issubclass(type(value), self._objects.tensor_base) for value in values)

    def _of_model(self, holder: Holder, site: Site) -> Fields:
        models = self._models
        modules = (n.value for n in self._objects.modules if self._holder_of.get(n) is holder)
        module = next((m for m in modules if not models.is_live(m)), None)
        twin = None if module is None else models.twin_of(module)
        is_unfinished = site is self._running.model_being_built
        owners = [
            v for v in (holder.node.value, *_ancestors(holder.node)) if not models.is_module(v)
        ]
        if is_unfinished:
            return {**self._of_unfinished_model(site), "builds_model": True}
        fields = self._of_pipeline(site, owners)
        if twin is not None:
            fields["twin"] = models.name_of(twin, site)
            fields["has_same_values"] = models.have_same_values(module, twin.value)
        copies = [found.node.value for found in self._storages[holder]]
        fields["is_of_frozen"] = self._weights.are_like_frozen(copies)
        return fields

    def _of_unfinished_model(self, site: Site) -> Fields:
        if fields := self._of_pipeline(site, [None]):
            return fields
        if (twin := self._running.twin_being_built(site)) is None:
            return {}
        name = next(map(name_of, targets_of(site.statement)), "")
        return {
            **self._of_uses(site, uses.Uses(self._sources, [site.scope], name, site)),
            "twin": self._models.name_of(twin, site),
            "is_of_frozen": self._models.is_frozen(twin.value),
        }

    def _of_pipeline(self, site: Site, candidates: list[Any]) -> Fields:
        found = (self._models.components(site, pipeline) for pipeline in candidates)
        if site.call is None or not (components := next(filter(None, found), None)):
            return {}
        return {
            "components": components,
            "pipeline": ast.unparse(getattr(site.call.func, "value", site.call.func)),
            "file": uses.path_argument(site, 0),
        }

    def _of_trainer(self) -> Fields | None:
        """transformers' Trainer gathers in its own loop, and is configured where it is made."""
        site = self._running.innermost()
        trainer = self._running.library_object("Trainer")
        for root in self._user_roots:
            if trainer is not None and root.value is trainer:
                tracer = self._tracer("trainer")
                if made := tracer.of_variable(self._running.scopes_with(root), root.name):
                    site = made
                    break
        if site is None or trainer is None:
            return None
        return {"line": site.line(), "library": "transformers", "call": "Trainer"}

    def _references_to(self, holder: Holder) -> Fields:
        """The variables that keep the holder alive, and the statements that read them."""
        idle = {id(n.value) for n in self._weights.unused if self._holder_of.get(n) is holder}
        references = References(
            (lambda value: id(value) in idle) if idle else self._weights.is_kept_from_load,
            lambda value: issubclass(type(value), self._objects.tensor_base),
        )
        found = references.among(self._user_roots)[:_MAX_REFERENCES]
        reads = [
            Site(scope, statement)
            for root, code in found
            for scope in self._running.scopes_with(root)[:1]
            for statement in uses.reads_of(scope, {_last_attribute(code) or root.name})
        ]
        reads.sort(key=lambda site: site.statement.lineno)
        to_come = [site for site in reads if self._running.is_to_come(site.scope, site.statement)]
        done = [site for site in reads if site not in to_come]
        return {
            "references": list(dict.fromkeys(code for _, code in found)),
            "read_at": done and done[-1].line(),
            "needed_at": to_come and to_come[0].line(),
        }

    def _new_bytes(self, holder: Holder, default: float = 0) -> float:
        """Of the tensors that no live module or optimizer uses."""
        if not holder.totals.get("tensors"):
            return default
        return sum(found.size for found in self._storages[holder])

    @cached_property
    def _storages(self) -> dict[Holder | None, list[FoundStorage]]:
        by_holder: dict[Holder | None, list[FoundStorage]] = defaultdict(list)
        for found in self._weights.not_in_use:
            by_holder[self._holder_of.get(found.node)].append(found)
        return by_holder

    @cached_property
    def _user_roots(self) -> list[Root]:
        return [*self._roots.user_globals(), *self._roots.frame_locals(user=True)]

    def _is_users(self, root: Root) -> bool:
        if root.frame is not None:
            return self._roots.is_user_frame(root.frame)
        return bool(root.scope and self._roots.user_namespaces_named(root.scope))

    def _library_of(self, root: Root) -> str | None:
        return None if self._is_users(root) else root.scope.partition(".")[0]

    def _tracer(self, kind: str) -> Tracer:
        return Tracer(self._sources, self._running.stack, kind, self._models)


def _ancestors(node: Node) -> Iterator[Any]:
    while node.parent is not None:
        node = node.parent
        yield node.value


def _last_attribute(path: str) -> str:
    """With its dot, or empty."""
    found = _LAST_ATTRIBUTE.search(path)
    return f".{found[1]}" if found else ""


def _is_nested(scope: Scope, state: ast.expr) -> bool:
    """Whether what is saved has more in it than a flat dict of tensors."""
    value = scope.value_of(state)
    if issubclass(type(value), dict):
        names = (introspect.name_of(type(item)) for item in dict.values(value))
        return not all(name in ("Tensor", "Parameter") for name in names)
    return isinstance(state, (ast.Dict, ast.List, ast.Tuple))


def _without_blanks(fields: Fields) -> Fields:
    return {
        name: value[-200:] if type(value) is str else value
        for name, value in fields.items()
        if value
    }
