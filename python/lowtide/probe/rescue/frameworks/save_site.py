"""Finds the lines with which a training loop saves accelerate's state, and runs them out of turn.

Only the script knows how it names a checkpoint, and what it writes beside one. Of the block that
it runs every so many steps, the rescue runs the save, the lines that compute its arguments, and
those that write. It leaves out the rest, such as a validation or the pruning of older checkpoints.
"""

from __future__ import annotations

import ast
import inspect
import shutil
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ...frames import is_library_file
from ..moment import Moment
from ..parts import ObstacleError
from ..progress import Progress
from ..variables import frames_of_job, names_in
from . import syntax
from .base import replaced

_ALWAYS_TRUE = ("main_process", "sync_gradients", "process_index", "rank")


class SaveSite:
    def __init__(self, frame: FrameType, path: list[ast.stmt]) -> None:
        """`path` leads from a loop to the statement that saves."""
        self._frame = frame
        self.line = path[-1].lineno
        self.counts_ahead: dict[str, int] = {}  # how far each counter is past its value at the site
        conditions = [node for node in path if isinstance(node, ast.If)]
        timed = [
            n
            for n in conditions
            if syntax.has_modulo(n) or not syntax.mentions(n.test, _ALWAYS_TRUE)
        ]
        periodic = [node for node in timed if syntax.has_modulo(node)]
        gate = (periodic or timed or path[:1])[-1]  # its condition is passed over
        self.is_for_main_process = any(
            syntax.mentions(n.test, ("main_process",)) for n in conditions
        )
        self._statements = syntax.lines_to_run(path[path.index(gate) :], is_whole_block=bool(timed))

    def names_used(self) -> set[str]:
        return {
            name for statement in self._statements for name in syntax.names_of(statement, ast.Load)
        }

    def run(self, has_saved: Callable[[], bool]) -> None:
        """What the lines assign to variables is lost, since they run on a copy of those."""
        names = {**self._frame.f_globals, **names_in(self._frame)}
        for name, count in self.counts_ahead.items():
            if type(names.get(name)) is int:
                names[name] -= count
        remove_tree = shutil.rmtree

        def remove_only_afterwards(*args: Any, **kwargs: Any) -> None:
            """A helper may make room first, by deleting the last good checkpoint."""
            if has_saved():
                remove_tree(*args, **kwargs)

        code = compile(ast.Module(self._statements, []), self._frame.f_code.co_filename, "exec")
        with replaced(shutil, rmtree=remove_only_afterwards):
            exec(code, names)


def find_save_site(moment: Moment, progress: Progress) -> SaveSite | None:
    """Raises ObstacleError if the script saves only under the number of an unfinished epoch."""
    training = progress.fetch_lines if progress.has_loader() else progress.backward_lines
    now = dict(moment.places)
    frames = [f for f in frames_of_job(moment.frames) if f.f_code in training]
    loops = [
        (frame, loop)
        for frame in reversed(frames)
        if not frame.f_code.co_flags & inspect.CO_GENERATOR  # it only passes batches on
        for loop in reversed(syntax.loops_around(frame.f_code, training[frame.f_code]))
    ]
    # The loop over batches is the innermost, unless the function that has it has returned.
    has_returned = any(
        syntax.loops_around(code, line) for code, line in _finished(training, frames)
    )
    steps = loops.pop(0) if loops and not has_returned else None
    in_epoch = steps is not None and syntax.spans(steps[1], now[steps[0]])
    by_step = _site_in(*steps) if steps else None
    if steps and by_step:
        by_step.counts_ahead = _counts_ahead(*steps, by_step.line, moment, progress)
    if by_step and in_epoch:
        return by_step
    for frame, loop in loops:
        if (site := _site_in(frame, loop, outside=steps and steps[1])) is None:
            continue
        trains_at, line = training[frame.f_code], now[frame]
        between = [p[-1] for p in syntax.paths_in(loop) if line < p[-1].lineno < site.line]
        is_over = not in_epoch and trains_at < min(line, site.line)
        if is_over and not any(map(syntax.calls_step, between)):
            return site
        counters = (
            syntax.names_of(loop.target, ast.Store)
            if isinstance(loop, ast.For)
            else syntax.names_of(loop, ast.Store)
        )
        if not by_step and site.names_used() & counters:
            raise ObstacleError("whole-epochs")
        return by_step or site
    return by_step


def _site_in(frame: FrameType, loop: ast.stmt, outside: Any = None) -> SaveSite | None:
    names = {**frame.f_globals, **names_in(frame)}
    paths = [
        p for p in syntax.paths_in(loop) if not (outside and syntax.spans(outside, p[-1].lineno))
    ]
    paths = [path for path in paths if syntax.saves(path[-1], names)]
    # Better the periodic save than that of the best model so far.
    paths.sort(key=lambda path: (_mentions_best(path), not any(map(syntax.has_modulo, path))))
    return SaveSite(frame, paths[0]) if paths and not _mentions_best(paths[0]) else None


def _mentions_best(path: list[ast.stmt]) -> bool:
    parts = [*(node.test for node in path if isinstance(node, ast.If)), path[-1]]
    return any("best" in ast.dump(part).lower() for part in parts)


def _counts_ahead(
    frame: FrameType, loop: ast.stmt, site: int, moment: Moment, progress: Progress
) -> dict[str, int]:
    """For each counter: how often it has risen since the last update, less how often it rises
    between an update and the site."""
    now = dict(moment.places)[frame]
    update = progress.backward_lines.get(frame.f_code, loop.lineno)
    lost = progress.batches_lost if moment.is_rewound else 0
    is_in_body = syntax.spans(loop, now) and now >= syntax.blocks_of(loop)[0][0].lineno
    has_begun_turn = is_in_body and (moment.is_rewound or moment.is_in_step)
    targets = syntax.names_of(loop.target, ast.Store) if isinstance(loop, ast.For) else set()
    rises = [(name, loop.lineno, True) for name in targets]
    for *outer, node in syntax.paths_in(loop):
        if name := syntax.incremented_name(node):
            is_conditional = any(isinstance(parent, ast.If) for parent in outer)
            rises.append((name, node.lineno, not is_conditional))
    counts = {}
    for name, line, is_each_turn in rises:
        wanted = update < line < site if site > update else not site <= line <= update
        if is_in_body and not has_begun_turn:
            done = int(update < line < now)
        else:
            done = (line > update) + is_each_turn * (lost + (has_begun_turn and line < now))
        counts[name] = done - wanted
    return counts


def _finished(lines: dict[Any, int], frames: list[FrameType]) -> list[tuple[CodeType, int]]:
    """The job's own functions in `lines` that are not running now."""
    running = {frame.f_code for frame in frames}
    files = {code.co_filename for code in running}
    return [
        (code, line)
        for code, line in lines.items()
        if code not in running
        and (code.co_filename in files or not is_library_file(code.co_filename))
        and not code.co_flags & inspect.CO_GENERATOR
        and "_lowtide_probe" not in code.co_filename
    ]
