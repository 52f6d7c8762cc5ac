"""Runs to report on, and their reports in each form."""

import json
import os
import subprocess
import sys

from support.harness import BUILD, Run, lowtide, python

TRAINING = """
    import lowtide, time
    kept = []
    for epoch in range(1, 9):
        with lowtide.phase("epoch"):
            kept.append(b"x" * (20 << 20))
            time.sleep(0.1)
        with lowtide.phase("validation"):
            logits = b"x" * ((300 if epoch == 3 else 1) << 20)
            time.sleep(0.3 if epoch == 3 else 0.05)
            del logits
"""


HOSTILE = [
    "</script><script>window.hacked=1</script>",
    "<!--<script><img src=x onerror=window.hacked=1>",
    "a`b``c```d | e \\| f",
    "@someone #1 [x](http://x.invalid) www.x.invalid",
    "**b** _i_ ~~s~~ &amp; $x$ :+1: {{data}}",
    "one\n# two\x1b[2J\u202e",
]


def as_shown(text):
    escapes = {"\n": "\\n", "\x1b": "\\x1b", "\u202e": "\\xe2\\x80\\xae"}
    return text.translate(str.maketrans(escapes))


def rendered(folder, form):
    result = lowtide("report", folder, "--format", form)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def staged(run, form, findings="problems", holder="__main__.main.<locals>.history", copies=1):
    command = [BUILD / "staged_report", run.recording, form, findings, holder, str(copies)]
    return subprocess.check_output(command, text=True)


def page_of(run):
    return (run.folder / "report.html").read_text()


def training_run(folder):
    environment = os.environ | {"MALLOC_ARENA_MAX": "2"}
    return Run(folder, python(TRAINING), env=environment)


def hostile_run(folder):
    """A run with hostile text in its arguments, phase names, process name and environment."""
    (folder / "job.py").write_text(
        "import lowtide, sys, time\n"
        "open('/proc/self/comm', 'w').write('<b>|`@a')\n"
        "for name in sys.argv[1:]:\n"
        "    with lowtide.phase(name): time.sleep(0.2)\n"
    )
    phases = {f"lane_{number}": text for number, text in enumerate(HOSTILE)}
    command = [sys.executable, folder / "job.py", *phases, os.fsdecode(b"\xff")]
    run = Run(folder / "run", command)
    # Such text is masked as it is recorded, but an earlier release's recording may have it.
    header, rest = run.recording.read_text().split("\n", 1)
    unmasked = {"command": ["python", *HOSTILE], "settings": {"OMP_NUM_THREADS": HOSTILE[0]}}
    rest = rest.replace("<b>|`***", "<b>|`@a")
    for name, text in phases.items():
        rest = rest.replace(json.dumps(name), json.dumps(text))
    run.recording.write_text(json.dumps(json.loads(header) | unmasked) + "\n" + rest)
    (run.folder / "report.html").write_text(rendered(run.folder, "html"))
    return run
