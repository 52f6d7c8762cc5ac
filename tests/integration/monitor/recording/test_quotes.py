"""A report quotes a finding's line from the recording, and never from the file."""

import sys
from html import unescape
from pathlib import Path

import pytest
from support.harness import lowtide, problems

JOB = """
import lowtide
{start}
kept = []
for epoch in range(12):
    with lowtide.phase("epoch"):
        kept.append((b"x" * (12 << 20), 1 < epoch, "hf_Ab1Ab1Ab1Ab1Ab1Ab1"))  # Ab1
"""
QUOTE = 'kept.append((b"x" * (12 << 20), 1 < epoch, "***"))'


@pytest.mark.parametrize("name", ["job.py", "größe.py"])
def test_every_format_has_the_line_once_the_file_is_gone(watch, name):
    Path(name).write_text(JOB.format(start=""))
    run = watch(sys.executable, name)
    Path(name).unlink()
    assert "Ab1" not in run.recording.read_text()
    assert problems(run.report)[0]["source"] == QUOTE
    assert QUOTE in run.stderr
    markdown, html = (
        lowtide("report", run.recording.parent, "--format", form).stdout
        for form in ("markdown", "html")
    )
    assert f"`{QUOTE}`" in markdown
    assert QUOTE in unescape(html)
    assert "1 < epoch" not in html


def test_a_file_that_has_changed_since_the_start_is_not_quoted(watch):
    edit = "import time; time.sleep(1); open(__file__, 'w').write('other = 1\\n' * 9)"
    Path("job.py").write_text(JOB.format(start=edit))
    [finding] = problems(watch(sys.executable, "job.py").report)
    assert (finding["location"].rpartition("/")[2], finding["source"]) == ("job.py:7", None)
