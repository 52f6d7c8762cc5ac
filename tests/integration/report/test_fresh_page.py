"""report.html while the job runs."""

import os
import re
import resource
import subprocess
from pathlib import Path

from support.harness import LOWTIDE, wait_until

PAGE = Path("run/report.html")


def run_until_told(start, **options):
    return start(LOWTIDE, "run", "-o", "run", "--", "cat", stdin=subprocess.PIPE, **options)


def written_at():
    """The page must be whole whenever it is read."""
    page = PAGE.read_text()
    assert page.endswith("</html>\n")
    found = re.search(r"As of ([\d: -]+ UTC)", page)
    assert ('data-reload-after="0"' in page) == (not found)
    return found and found[1]


def test_the_page_is_rewritten_unseen_by_git_and_the_last_one_is_final(start):
    subprocess.run(["git", "init", "--quiet"], check=True)
    watcher = run_until_told(start)
    watcher.stderr.readline()
    started = os.stat("run").st_mtime_ns
    wait_until(PAGE.exists)
    first = written_at()
    wait_until(lambda: written_at() != first)
    assert written_at() > first
    assert "Still running" in PAGE.read_text()
    wait_until(lambda: os.stat("run").st_mtime_ns == started)
    ignored = ["git", "check-ignore", "--quiet", "run/.lowtide-0123abcd.partial"]
    assert subprocess.run(ignored).returncode == 0

    assert "run/report.html\n" in watcher.communicate()[1]
    assert written_at() is None
    assert "Still running" not in PAGE.read_text()
    assert os.stat("run").st_mtime_ns == started
    assert sorted(os.listdir("run")) == [".gitignore", "recording.jsonl", "report.html"]


def test_attach_keeps_a_page_too_which_has_its_date_after_a_kill(start):
    watcher = start(LOWTIDE, "attach", "-o", "run", str(start("sleep", "60").pid))
    wait_until(PAGE.exists)
    watcher.kill()
    watcher.wait()
    assert written_at()


def wait_for_a_try_to_write():
    """After each try the watcher restores the folder's mtime, which changes its ctime."""
    before = os.stat("run").st_ctime_ns
    wait_until(lambda: os.stat("run").st_ctime_ns != before)


def test_a_file_that_has_taken_the_page_s_place_is_left_alone(start):
    watcher = run_until_told(start)
    wait_until(lambda: PAGE.exists() and len(os.listdir("run")) == 3)
    mine = "x" * PAGE.stat().st_size
    PAGE.write_text(mine)
    wait_for_a_try_to_write()
    assert watcher.communicate()[1].count("report.html exists already") == 1
    assert PAGE.read_text() == mine


def test_a_full_disk_costs_one_line_and_leaves_no_page_of_a_running_job(start):
    watcher = run_until_told(start)
    wait_until(lambda: PAGE.exists() and len(os.listdir("run")) == 3)
    resource.prlimit(watcher.pid, resource.RLIMIT_FSIZE, (25_000, 25_000))
    wait_for_a_try_to_write()
    assert written_at()
    messages = watcher.communicate()[1]
    assert (watcher.returncode, messages.count("there is no HTML report")) == (0, 1)
    assert sorted(os.listdir("run")) == [".gitignore", "recording.jsonl"]
