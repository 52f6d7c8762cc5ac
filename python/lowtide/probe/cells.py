"""Relates the code that IPython has compiled to the notebook's cells.

IPython names a cell's code after a file that does not exist, and keeps its text in `linecache`,
with magics rewritten and blank lines at the top removed. The cell as the user typed it is the
variable `_i3`, for `In[3]`. The two are matched by their lines of plain Python, which works in
every version of IPython, and for the body of a cell magic too.
"""

from __future__ import annotations

import sys

from .typedefs import Any

PREFIX = "Cell In["  # as in the location "Cell In[3]:12"
_TIMED_FILES = ("<timed exec>", "<timed eval>")  # `%%time` compiles its cell itself

# By file: the number of cells when it was matched, its cell, and the cell's line for each line.
_matches: dict[str, tuple[int, int | None, dict[int, int]]] = {}


def running_shell() -> Any:
    """IPython's shell, or None."""
    module = sys.modules.get("IPython.core.interactiveshell")
    return getattr(vars(module).get("InteractiveShell"), "_instance", None) if module else None


def typed_cells() -> dict[int, str]:
    """By execution count, the latest first."""
    shell = running_shell()
    variables = list(shell.user_ns.items()) if shell else []
    texts = [(name, text) for name, text in variables if type(name) is type(text) is str]
    cells = {int(n[2:]): text for n, text in texts if n[:2] == "_i" and n[2:].isdecimal()}
    return dict(sorted(cells.items(), reverse=True))


def compiled_cells() -> list[str]:
    """The names of their files, the latest first."""
    cache = sys.modules["linecache"].cache if running_shell() else {}
    return [file for file in list(cache)[::-1] if compiled_source(file)]


def compiled_source(file: str) -> str:
    """Empty unless `file` is a cell's."""
    entry: Any = sys.modules["linecache"].cache.get(file, ()) if running_shell() else ()
    is_cell = len(entry) == 4 and ("ipykernel" in file or "ipython-input" in file)
    return "".join(entry[2]) if is_cell else ""


def location_in(cell: int, line: int) -> str:
    return f"{PREFIX}{cell}]:{line}"


def renamed(location: str) -> str:
    """Turns a location in a cell's file into one in the cell. Leaves any other text as it is."""
    file, _, line = location.rpartition(":")
    if not line.isdecimal() or not (file in _TIMED_FILES or compiled_source(file)):
        return location
    count = len(running_shell().history_manager.input_hist_raw)
    if file not in _matches or _matches[file][0] != count:  # the cell may have been run again
        _matches[file] = (count, *_match(file))
    _, cell, lines = _matches[file]
    return location_in(cell, lines[int(line)]) if cell and int(line) in lines else location


def assigning_line(variable: str) -> str | None:
    """The latest cell's statement that makes the variable's value, as `x = x.cuda()` does not."""
    import re

    word = re.compile(rf"(?<![\w.]){re.escape(variable)}\b")
    for cell, text in typed_cells().items():
        for number, line in _global_lines(text)[::-1]:
            found = re.match(r"([\w\s,]+)(?::[^=]+)?=(?!=)(.*[^,])$", line)
            if found and word.search(found[1]) and not word.search(found[2]):
                return location_in(cell, number)
    return None


def last_statement(cell: int, text: str) -> str | None:
    """That whose value is the cell's output."""
    starts = [number for number, line in _python_lines(text) if line[0] not in " \t#)]}"]
    return location_in(cell, starts[-1]) if starts else None


def _global_lines(text: str) -> list[tuple[int, str]]:
    """Those outside functions and classes."""
    lines, is_inside = [], False
    for number, line in _python_lines(text):
        if line[0] not in " \t#)":
            is_inside = line.startswith(("def ", "async def ", "class ", "@"))
        if not is_inside:
            lines.append((number, line))
    return lines


def _match(file: str) -> tuple[int | None, dict[int, int]]:
    if file in _TIMED_FILES:
        return _match_timed()
    compiled = _python_lines(compiled_source(file))
    wanted = [line.strip() for _, line in compiled]
    for cell, text in typed_cells().items():
        typed = _python_lines(text)
        if wanted and [line.strip() for _, line in typed] == wanted:
            return cell, {ours: theirs for (ours, _), (theirs, _) in zip(compiled, typed)}
    return None, {}


def _match_timed() -> tuple[int | None, dict[int, int]]:
    """All timed cells share one file name. A line is the latest's, unless it may be in a function
    that only an earlier one defines."""
    timed = [
        (n, text) for n, text in typed_cells().items() if "%time" in text.replace("%timeit", "")
    ]
    if not timed:
        return None, {}
    (cell, latest), *earlier = timed
    lines = _timed_lines(latest)
    for _, text in earlier:
        if any(line.startswith("def ") and line not in latest for line in text.splitlines()):
            outside = dict(_global_lines(text))
            doubtful = {ours for ours, typed in _timed_lines(text).items() if typed not in outside}
            lines = {ours: typed for ours, typed in lines.items() if ours not in doubtful}
    return cell, lines


def _timed_lines(text: str) -> dict[int, int]:
    """`%%time` counts from the first line below it that is not blank. `%time` has one line."""
    magic = text[: text.index("%time")].count("\n") + 1
    below = [number for number, _ in _python_lines(text) if number > magic]
    return {n - below[0] + 1: n for n in below} if "%%time" in text else {1: magic}


def _python_lines(text: str) -> list[tuple[int, str]]:
    """With their numbers. Leaves out blank lines, magics and shell commands, in either spelling."""
    lines, is_continued = [], False
    for number, line in enumerate(text.splitlines(), start=1):
        value = line.partition("= ")[2].lstrip()
        is_magic = line.lstrip()[:1] in "%!" or value[:1] in ("%", "!") or "get_ipython()" in line
        if not (is_magic or is_continued):
            lines.append((number, line))
        is_continued = (is_magic or is_continued) and line.endswith("\\")
    return lines
