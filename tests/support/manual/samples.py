"""Runs the manual's samples, and compares their output with what it quotes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support.harness import JOBS, LOWTIDE, ROOT
from support.manual.pages import PAGES

# The tests run on what `pip install .` made, and on one node.
SHELL_PRELUDE = 'pip() { :; }; srun() { "$@"; }; SLURM_JOB_ID=1234\n'


def shell(commands):
    """Runs commands, and returns their stdout and stderr together. Each must succeed, or end in a
    comment such as `# exits with 1` and do so."""
    commands = re.sub(r"(.+)# exits with (\d+)", r"code=0; \1 || code=$?; [ $code = \2 ]", commands)
    folders = [os.path.dirname(LOWTIDE), os.path.dirname(sys.executable), os.environ["PATH"]]
    # On a busy machine, more threads only contend.
    environment = os.environ | {"PATH": os.pathsep.join(folders), "OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        ["bash", "-ec", SHELL_PRELUDE + commands],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert result.returncode == 0, f"{commands}\n{result.stdout}"
    return result.stdout


def stand_in(*scripts):
    """Puts a quick job with no torch in the place of each script, such as the reader's train.py."""
    for script in scripts:
        Path(script).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(JOBS / "monitor/manual_train.py", script)


def run_page(name):
    """Runs a page's samples in order. Returns the names that they define, and what sh printed.

    The current folder gets the examples that it lacks. A python block that starts with a comment
    such as `# train.py` is written to that file, for the page's commands to run.
    """
    shutil.copytree(ROOT / "examples", "examples", dirs_exist_ok=True, copy_function=_copy_if_new)
    names, output = {}, ""
    for heading, language, code in PAGES[name].blocks("python", "sh"):
        if language == "sh":
            output += shell(code)
        elif script := re.match(r"# (\w+\.py)\n", code):
            Path(script[1]).write_text(code)
        else:
            exec(compile(code, f"<{name}: {heading}>", "exec"), names)
    return names, output


def _copy_if_new(source, target):
    if not os.path.exists(target):
        shutil.copy(source, target)


def without_figures(text):
    """The text's words, without figures, units or the "other" column that a fork server adds."""
    return " ".join(re.findall(r"\b(?!(?:[KMG]iB|h|min|s|other)\b)[A-Za-z_]+", text))


def assert_quotes(name, output):
    """Each text block of the page is in the output, but for figures and what `...` leaves out."""
    for _, _, quote in PAGES[name].blocks("text"):
        for excerpt in re.split(r"(?<!\S)\.\.\.(?!\S)", quote):
            assert without_figures(excerpt) in without_figures(output), f"{excerpt}\n{output}"
