"""`lowtide.metrics()`."""

import json
import subprocess

import lowtide
import pytest
from support.harness import LOWTIDE, GiB, MiB, problems, python


def printed_by(run):
    return [json.loads(line) for line in run.stdout.splitlines()]


def test_with_no_watcher_there_are_no_figures():
    assert lowtide.metrics() == {}


def test_the_figures_are_the_whole_job_s_from_the_first_call_and_in_any_thread(watch):
    code = """
        import json, lowtide, os, sys, threading, time
        def show():
            print(json.dumps(lowtide.metrics()), flush=True)
        lowtide.metrics().clear()
        show()
        if os.fork() == 0:
            held = b"x" * (200 << 20)
            time.sleep(0.3)
            show()
            os._exit(0)
        os.wait()
        time.sleep(0.3)
        thread = threading.Thread(target=show)
        thread.start(), thread.join()
        assert "torch" not in sys.modules
    """
    run = watch(*python(code), flags=["--limit", "1G"])
    first, in_child, last = printed_by(run)
    parts = [f"memory/ram_{part}_bytes" for part in ("trainer", "workers", "other", "shared")]
    totals = [f"memory/ram_{name}bytes" for name in ("", "peak_", "limit_", "headroom_")]
    assert set(first) == {*parts, *totals, "memory/problems"}
    assert {type(figure) for figure in first.values()} == {float}
    assert MiB < first["memory/ram_bytes"] == sum(map(first.get, parts)) < 50 * MiB
    assert first["memory/ram_limit_bytes"] == GiB
    assert first["memory/ram_headroom_bytes"] == GiB - first["memory/ram_bytes"]
    rise = in_child["memory/ram_bytes"] - first["memory/ram_bytes"]
    assert rise == pytest.approx(200 * MiB, abs=15 * MiB)
    assert last["memory/ram_bytes"] < 50 * MiB
    assert last["memory/ram_peak_bytes"] == pytest.approx(run.report["peak_bytes"], rel=0.01)
    assert "metrics" not in {message["event"] for message in run.records("probe")}


def test_a_leak_gives_its_rate_and_the_time_left(watch):
    code = """
        import json, lowtide, time
        kept = []
        while not lowtide.metrics().get("memory/problems"):
            with lowtide.phase("epoch"):
                kept.append(b"x" * (8 << 20))
                time.sleep(0.15)
        print(json.dumps(lowtide.metrics()))
    """
    run = watch(*python(code), flags=["--limit", "2G"])
    [figures] = printed_by(run)
    rate = figures["memory/ram_growth_bytes_per_second"]
    assert rate == pytest.approx(problems(run.report)[0]["bytes_per_second"], rel=0.5)
    left = figures["memory/ram_headroom_bytes"] / rate
    assert figures["memory/ram_seconds_to_limit"] == pytest.approx(left, rel=0.2)
    assert figures["memory/ram_trainer_bytes"] > 48 * MiB


def test_there_are_none_once_the_watcher_has_gone(start):
    code = """
        import lowtide, time
        print(bool(lowtide.metrics()), flush=True)
        input()
        time.sleep(0.3)
        print(lowtide.metrics(), lowtide.metrics())
    """
    watcher = start(LOWTIDE, "run", "--", *python(code), stdin=subprocess.PIPE)
    assert watcher.stdout.readline() == "True\n"
    watcher.kill()
    watcher.wait()
    assert watcher.communicate("\n")[0] == "{} {}\n"
