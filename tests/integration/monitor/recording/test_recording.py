"""What is recorded, and reports on recordings that are live, cut off, damaged or long."""

import json
import os
import signal
from pathlib import Path

from support.harness import (
    DATA,
    LOWTIDE,
    MiB,
    lowtide,
    problems,
    python,
    report_of,
    wait_until,
)

EPOCHS = """
    import lowtide, sys, time
    kept = []
    for _ in range(int(sys.argv[1])):
        with lowtide.phase("epoch"):
            kept.append(b"x" * (int(sys.argv[2]) << 20))
    print("trained", flush=True)
    time.sleep(float(sys.argv[3]))
"""


def test_the_header_has_what_maintainers_ask_for_and_no_secret(watch):
    key = "hf_" + "Ab1" * 11
    environment = os.environ | {"WANDB_API_KEY": "secret-1", "OMP_NUM_THREADS": "3"}
    run = watch(*python("pass", "--token", "secret-2", key, "--lr=3"), env=environment)
    [header] = run.records("header")
    assert header["format"] == 1
    assert header["command"][3:] == ["--token", "***", "***", "--lr=3"]
    assert header["settings"]["OMP_NUM_THREADS"] == "3"
    assert (
        header["system"]["boot_id"] == Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    )
    assert 0 < run.report["limit_bytes"] <= header["memory"]
    for text in (run.recording.read_text(), run.stderr):
        assert "secret-" not in text
        assert key not in text


def test_no_name_that_the_job_chooses_keeps_a_secret(watch):
    code = """
        import lowtide, os, pathlib, time
        pathlib.Path("/proc/self/comm").write_text("get " + os.environ["KEY"])
        with lowtide.phase("fetch " + os.environ["KEY"]):
            data = b"x" * (99 << 20)
            while '"get ' not in next(pathlib.Path().rglob("recording.jsonl")).read_text():
                time.sleep(0.05)
    """
    run = watch(*python(code), env=os.environ | {"KEY": "hunter2"})
    assert run.report["phase_counts"]["fetch ***"] == 1
    assert "get ***" in [process["name"] for process in run.records("process")]
    for text in (run.recording.read_text(), run.stderr, (run.folder / "report.html").read_text()):
        assert "hunter2" not in text


def test_the_job_s_text_stays_text(watch):
    hostile = "\x1b[2J\"'\n" + os.fsdecode(b"\xff")
    code = "import lowtide, sys\nwith lowtide.phase(sys.argv[1]): data = b'x' * (99 << 20)"
    Path("a.py").write_text(code)
    Path(hostile).touch()  # other than a file's name, such a value would be masked
    run = watch("env", f"A={hostile}", python(code)[0], "a.py", hostile + "é")
    assert run.report["command"][1] == "A=" + hostile[:-1] + "\ufffd"
    assert run.report["peak_phase"] == hostile[:-1] + "?é"
    assert "\x1b" not in run.stderr + lowtide("report", run.folder).stdout


def test_a_live_run_is_running_and_a_killed_run_is_lost(start):
    process = start(LOWTIDE, "run", "-o", "run", "--", *python(EPOCHS, 3, 50, 600))
    process.stdout.readline()
    wait_until(lambda: len([row for row in report_of("run")["epochs"] if row["complete"]]) == 3)
    assert report_of("run")["outcome"] == "running"

    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    report = report_of("run")
    assert (report["outcome"], report["exit_code"], len(report["epochs"])) == ("lost", None, 3)
    assert report["peak_bytes"] > 150 * MiB


def test_the_text_fits_a_screen_and_check_fails_on_a_problem(watch):
    leaking, healthy = watch(*python(EPOCHS, 40, 10, 0)), watch(*python(EPOCHS, 40, 0, 0))
    result = lowtide("report", "--check", leaking.folder)
    assert result.returncode == 1
    assert leaking.stderr.partition("\n\n")[2] in result.stdout  # the same report as at exit
    lines = result.stdout.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert "RAM use grows 10.0 MiB per epoch" in result.stdout
    assert lowtide("report", leaking.folder).returncode == 0
    assert lowtide("report", "--check", healthy.folder).returncode == 0


def test_a_recording_cut_anywhere_after_its_header_is_reported(watch):
    run = watch(*python(EPOCHS, 3, 1, 0))
    whole = run.recording.read_bytes()
    for length in range(whole.index(b"\n"), len(whole) - 1, 197):
        for tail in (b"", bytes(100)):  # a power cut can leave zeros
            run.recording.write_bytes(whole[: length + 1] + tail)
            result = lowtide("report", run.folder)
            assert result.returncode == 0
            last_line = (whole[: length + 1] + tail).rpartition(b"\n")[2]
            if last_line and b"}" not in last_line:
                assert "is cut off in the middle of a line" in result.stderr
            assert "damaged" not in result.stderr


def test_damage_gets_one_line_and_the_rest_is_reported(watch):
    run = watch(*python(EPOCHS, 3, 1, 0))
    expected = run.report
    header, rest = run.recording.read_bytes().split(b"\n", 1)
    run.recording.write_bytes(b"\n".join([header, b"\xff{", b"x" * 5_000_000, rest]))
    result = lowtide("report", run.folder, "--format", "json")
    assert json.loads(result.stdout) == expected
    [line] = result.stderr.splitlines()
    assert "is damaged (line 2:" in line


def test_a_trip_through_an_editor_changes_nothing(watch):
    run = watch(*python(EPOCHS, 3, 1, 0))
    expected = run.report
    run.recording.write_bytes(
        b"\xef\xbb\xbf" + run.recording.read_bytes().replace(b"\n", b"\r\n\r\n")
    )
    assert report_of(run.recording) == expected


def test_format_1_still_opens():
    report = report_of(DATA / "format-1")
    assert report["phase_counts"] == {"epoch": 12, "validation": 12, "save": 12, "load": 0}
    assert (report["outcome"], len(report["epochs"]), len(problems(report))) == ("exited", 12, 1)


def test_format_1_with_censuses_still_names_its_holder():
    [finding] = problems(report_of(DATA / "format-1-census"))
    assert (finding["cause"], finding["holder"]) == ("retained-objects", "__main__.kept")


def test_format_1_with_two_nodes_and_a_restart_still_opens():
    report = report_of(DATA / "format-1-nodes")
    assert [attempt["outcome"] for attempt in report["attempts"]] == ["rescued", "exited"]
    assert report["attempts"][0]["rescue"]["alarm"]["threat"] == "flag"
    assert [(rank["rank"], rank["node"]) for rank in report["ranks"]] == [(0, 0), (1, 1)]


def test_format_1_with_a_kill_still_names_its_victim():
    ending = report_of(DATA / "format-1-oom")["ending"]
    assert (ending["cause"], ending["victim"]["role"]) == ("kernel-oom", "worker")
