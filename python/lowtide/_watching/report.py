"""`report`: the report so far, or the one on the kernel that died."""

import html
import json
import os
import re
import subprocess
import time
from functools import cache
from pathlib import Path
from typing import Any

from lowtide._errors import Error
from lowtide._runtime import find_probe
from lowtide._watching import kernels
from lowtide._watching.program import find_program

_DEATHS = ("oom-killed", "killed", "lost")
_CLOSING_TIME = 10.0  # seconds that a watcher may take to record why its kernel died
# A frame keeps the page's styles and scripts from the notebook's. It follows the page's height.
_FRAME = """<iframe title="lowtide report" style="width:100%;height:640px;border:0" srcdoc="{page}"
 onload="new ResizeObserver(() => this.style.height = Math.min(
 this.contentDocument.documentElement.offsetHeight + 2, 900) + 'px'
 ).observe(this.contentDocument.documentElement)"></iframe>
<details><summary>As text</summary><pre>{text}</pre></details>"""

_cells_before_death_was_shown: int | None = None


class Report:
    """A run's report at one moment. A notebook shows it as a page, and `print` as text.

    `json` is a dict, and `markdown` and `html` are strings, as `lowtide report --format` gives.
    """

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self.json: dict[str, Any] = json.loads(_render(folder, "json"))
        self.markdown = _render(folder, "markdown")
        self.html = _render(folder, "html")
        self._text = _render(folder, "text").rstrip()

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        """Jupyter drops the frame from a notebook that is not trusted, and keeps the text."""
        return _FRAME.format(page=html.escape(self.html), text=html.escape(self._text))


def report(folder: str | os.PathLike[str] | None = None) -> Report:
    """The report on this process so far or, if nothing watches it, on the latest run.

    After a notebook's kernel has died, it is the report on that kernel, until the new one has
    something of its own to report. `folder` names a run instead.
    """
    probe = find_probe()
    own = probe.run_folder() if probe else None
    if probe and own and (folder is None or Path(folder).absolute() == Path(own)):
        probe.follow_cells()
        probe.send_inventory()
    if folder is not None:
        return Report(folder)
    if own is None:
        return _news_of_death() or Report(None if Path("lowtide-runs").is_dir() else _last_run())
    current = Report(own)
    has_problem = any(finding["severity"] == "problem" for finding in current.json["findings"])
    return current if has_problem or current.json["steps"] else _news_of_death() or current


def _news_of_death() -> Report | None:
    """It stays news until it has been shown, and the user has gone on to other work."""
    global _cells_before_death_was_shown
    if (death := _death()) is None:
        return None
    cells: list[str] = kernels.running_shell().history_manager.input_hist_raw
    if _cells_before_death_was_shown is None:
        _cells_before_death_was_shown = len(cells)
    since = cells[_cells_before_death_was_shown:]
    return death if all(re.search(r"\breport\b", cell) for cell in since) else None


@cache
def _death() -> Report | None:
    run = kernels.earlier_run()
    if run is None or not run.folder.is_dir():
        return None
    deadline = time.monotonic() + (_CLOSING_TIME if run.has_same_id else 0)
    while (outcome := _outcome_of(run.folder)) == "running" and time.monotonic() < deadline:
        time.sleep(0.2)
    return Report(run.folder) if outcome in _DEATHS else None


def _outcome_of(folder: Path) -> str:
    return str(json.loads(_render(folder, "json"))["outcome"])


def _last_run() -> Path:
    """Of a process that nothing watches, in a directory with no runs."""
    if (run := kernels.earlier_run()) is None:
        raise Error("there is no run to report on; call lowtide.watch() first, or name a folder")
    return run.folder


def _render(folder: str | os.PathLike[str] | None, format_name: str) -> str:
    command = [find_program(), "report", f"--format={format_name}"]
    command += [] if folder is None else [os.path.abspath(os.path.expanduser(folder))]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    if result.returncode != 0:
        raise Error(result.stderr.strip().removeprefix("lowtide: "))
    return result.stdout
