"""`lowtide live`, on running jobs and on recordings that the test writes piece by piece."""

import fcntl
import itertools
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from support.harness import DATA, LOWTIDE, lowtide, python, report_of, saved_recording, wait_until
from support.terminal import Terminal

# It leaks until a file named "stop" exists.
LEAKING = """
    import lowtide, os, sys, time
    kept = []
    while not os.path.exists("stop"):
        with lowtide.phase("epoch"):
            kept.append(b"x" * (12 << 20 if len(kept) < 60 else 0))
            time.sleep(0.15)
        with lowtide.phase(sys.argv[1]):
            time.sleep(0.01)
"""


@pytest.fixture
def record():
    """Opens a recording, and holds its lock as a watcher does."""
    files = []

    def record(folder="run"):
        os.makedirs(folder, exist_ok=True)
        files.append(open(f"{folder}/recording.jsonl", "ab", buffering=0))  # noqa: SIM115
        fcntl.flock(files[-1], fcntl.LOCK_EX)
        return files[-1]

    yield record
    for file in files:
        file.close()


def split_off_ending(recording):
    at = recording.rindex(b'{"type":"end')
    return recording[:at], recording[at:]


def bytes_read_by(process):
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{process.pid}/io").read_text())[1])


def test_a_real_job_is_followed_on_a_terminal_and_in_a_log(start):
    screen = Terminal(start, LOWTIDE, "live")  # before there is a run
    command = python(LEAKING, "a\x1b[2Jb\a")
    watcher = start(LOWTIDE, "run", "--limit", "2G", "--", *command)
    interrupted = Terminal(start, LOWTIDE, "live")
    log = start(LOWTIDE, "live")

    seen = screen.wait_for(r"PROBLEM .*RAM \[#+\.+\] \d+ MiB of 2.00 GiB\n.* left to the limit")
    screen.wait_for(r"Peak in +RAM\n.*a\\x1b\[2Jb\\x07 +[\d.]+ MiB\nepoch +\d+ MiB")
    assert seen.string.count("RAM [") == 1
    interrupted.wait_for("Peak in")
    interrupted.type("\x03")
    assert interrupted.wait() == 130
    assert "RAM [" in interrupted.text
    assert "^C" not in interrupted.text
    lines = ""
    while not re.search(r"epoch \d+: RAM [\d.]+ MiB of 2.00 GiB\. RAM grows .* left to", lines):
        lines += log.stdout.readline() or pytest.fail(lines)
    assert watcher.poll() is None

    Path("stop").touch()
    assert (screen.wait(), watcher.wait()) == (0, 0)
    lines += log.stdout.read()
    report = lowtide("report").stdout
    assert "Exited with code 0" in report
    assert screen.text.endswith(report)
    assert "RAM [" not in screen.text
    assert (log.wait(), lines.endswith(report)) == (0, True)
    assert re.search(r"Peaks: .*epoch [\d.]+ MiB", lines)
    assert not re.search("[\x1b\r\a]", lines)


def test_each_byte_is_read_once_wherever_a_write_is_cut(start, record):
    body, ending = split_off_ending(saved_recording("retained-graph-list"))
    file = record()
    screen = Terminal(start, LOWTIDE, "live", "run")
    screen.wait_for("Waiting for the first reading")
    before = bytes_read_by(screen.process)
    cuts = [0, 20, body.index(b"\n", len(body) // 2), len(body) - 9, len(body)]
    for begin, end in itertools.pairwise(cuts):
        file.write(body[begin:end])
        wait_until(lambda end=end: bytes_read_by(screen.process) >= before + end)
    screen.wait_for(r"PROBLEM \(retained-graph\)")
    redraws = screen.written.count("\x1b[J")
    wait_until(lambda: screen.written.count("\x1b[J") > redraws + 1)
    assert bytes_read_by(screen.process) - before < len(body) + 1000
    assert screen.text.count("PROBLEM (retained-graph)") == 1
    file.write(ending)
    assert screen.wait() == 0
    assert screen.text.endswith(lowtide("report", "run").stdout)
    assert "damaged" not in screen.text


def test_the_block_fits_the_terminal_whatever_its_size(start, record):
    record().write(split_off_ending(saved_recording("retained-graph-list"))[0])
    screen = Terminal(start, LOWTIDE, "live", "run")
    screen.wait_for("Peak in")
    for columns, rows in [(40, 10), (12, 4), (2, 2), (1, 1), (200, 50)]:
        screen.resize(columns, rows)
        redraws = screen.written.count("\x1b[J")
        wait_until(lambda redraws=redraws: screen.written.count("\x1b[J") >= redraws + 3)
        *block, _ = screen.written.split("\x1b[J")[-2].split("\r\n")
        assert len(block) < rows
        assert all(len(line) < columns for line in block)
    assert screen.wait_for("no new reading for .*Peak in").string.count("Peak in") == 1
    screen.process.terminate()
    assert screen.wait() == 128 + signal.SIGTERM


def test_a_dumb_terminal_gets_lines_and_a_closed_pipe_ends_it(start, record):
    file = record()
    piped = start(LOWTIDE, "live", "run")
    piped.stdout.close()
    file.write(split_off_ending(saved_recording("retained-graph-list"))[0])
    screen = Terminal(start, LOWTIDE, "live", "run", kind="dumb")
    screen.wait_for("Peaks: ")
    assert "\x1b" not in screen.written
    assert (piped.wait(30), piped.stderr.read()) == (-signal.SIGPIPE, "")


def test_a_killed_watcher_ends_it(start):
    watcher = start(LOWTIDE, "run", "-o", "run", "--", "sleep", "60")
    log = start(LOWTIDE, "live", "run")
    assert "RAM" in log.stdout.readline()
    watcher.kill()
    assert log.wait(30) == 0
    assert "The watcher has gone" in log.stdout.read()
    assert report_of("run")["outcome"] == "lost"


@pytest.mark.parametrize("name", ["format-1", "format-1-nodes", "format-1-oom/recording.jsonl"])
def test_a_finished_run_gives_its_report(name):
    result = lowtide("live", DATA / name)
    assert (result.returncode, result.stdout) == (0, lowtide("report", DATA / name).stdout)


def test_what_is_no_run_is_refused(start):
    missing = start(LOWTIDE, "live", "nowhere")
    Path("notes.txt").write_text("no recording\n")
    result = lowtide("live", "notes.txt")
    assert (result.returncode, result.stderr) == (2, lowtide("report", "notes.txt").stderr)
    assert (missing.wait(30), missing.stderr.read()) == (2, lowtide("report", "nowhere").stderr)


def test_it_goes_on_through_a_restart(start):
    code = """
        import lowtide, os, time
        if not os.path.exists("saved"):
            open("saved", "w").close()
            lowtide.should_stop(), lowtide.should_stop()
            while not os.path.exists("restart"):
                time.sleep(0.02)
            with lowtide.phase("save"):
                lowtide.stop()
        input()
    """
    command = ["run", "--restart", "1", "-o", "run", "--", *python(code)]
    watcher = start(LOWTIDE, *command, stdin=subprocess.PIPE)
    screen = Terminal(start, LOWTIDE, "live", "run")
    screen.wait_for(r"RAM \[")
    Path("restart").touch()
    screen.wait_for("has been restarted.*since restart 1")
    watcher.communicate("\n")
    assert screen.wait() == 0
    assert screen.text.endswith(lowtide("report", "run").stdout)


def test_it_follows_nodes_that_join_until_the_last_has_ended(start, record):
    body, ending = split_off_ending(saved_recording("retained-graph-list"))
    first = record()
    first.write(body)
    screen = Terminal(start, LOWTIDE, "live", "run")
    screen.wait_for(r"RAM \[")
    second = record("run/node-b")
    second.write(body)
    screen.wait_for("first node: .*RAM .*node-b: .*RAM ")
    first.write(ending)
    screen.wait_for("first node: (Exited|Stopped).*node-b: .*RAM ")
    second.write(ending)
    assert screen.wait() == 0
    assert screen.text.endswith(lowtide("report", "run").stdout)


def test_another_machine_s_run_is_followed_though_its_lock_is_not_seen(start):
    body, _ = split_off_ending(saved_recording("retained-graph-list"))
    first, rest = body.split(b"\n", 1)
    header = json.loads(first)
    header["system"]["host"] = "elsewhere"
    recording = Path("recording.jsonl")
    recording.write_bytes(json.dumps(header).encode() + b"\n" + rest)
    screen = Terminal(start, LOWTIDE, "live", ".")
    screen.wait_for(r"RAM \[")
    os.utime(recording, (0, 0))  # nothing has been written for a long time
    assert screen.wait() == 0
    assert "The watcher has gone" in screen.text


def test_a_run_that_is_starting_is_preferred_to_one_that_has_ended(start):
    lowtide("run", "--", "false")
    live = start(LOWTIDE, "live")
    lowtide("run", "--", "sleep", "2")
    assert "$ sleep 2" in live.communicate()[0]
