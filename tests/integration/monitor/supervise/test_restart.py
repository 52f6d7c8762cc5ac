"""--restart."""

import resource
import signal
from pathlib import Path

from support.harness import (
    LOWTIDE,
    python,
    report_of,
    wait_until,
)

# Each start does two units of work and stops, until it has done `sys.argv[1]`.
COUNTER = """
    import lowtide, os, resource, sys
    done = os.path.getsize("done") if os.path.exists("done") else 0
    print(done, resource.getrlimit(resource.RLIMIT_NOFILE)[0], os.read(0, 1).decode())
    for done in range(done + 1, done + 3):
        with lowtide.phase("epoch"):
            lowtide.should_stop()
        with lowtide.phase("save"), open("done", "a") as file:
            file.write("x")
        if done == int(sys.argv[1]):
            sys.exit(3)
    lowtide.stop()
"""


def outcomes(run):
    return [attempt["outcome"] for attempt in run.report["attempts"]]


def test_each_attempt_starts_as_the_first_did(watch):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (300, 400))

    options = {"input": "abc", "preexec_fn": few_descriptors}
    run = watch(*python(COUNTER, 5), flags=["--restart", "2"], expect=3, **options)
    assert run.stdout == "0 300 a\n2 300 b\n4 300 c\n"
    assert outcomes(run) == ["rescued", "rescued", "exited"]
    assert "3 attempts took" in run.stderr


def test_restarts_run_out(watch):
    run = watch(*python(COUNTER, 99), flags=["--restart", "1"], expect=75, input="")
    assert outcomes(run) == ["rescued", "rescued"]
    assert "the job is not restarted: --restart 1 is used up" in run.report["notices"]


def test_epochs_count_across_attempts(watch):
    run = watch(*python(COUNTER, 99), flags=["--restart=9", "--epochs=3"], input="")
    assert (outcomes(run), Path("done").read_text()) == (["rescued", "stopped"], "xxx")


def test_an_exit_code_of_75_is_no_stop(watch):
    assert outcomes(watch("sh", "-c", "exit 75", flags=["--restart=3"], expect=75)) == ["exited"]


def test_a_job_that_stops_at_once_is_not_restarted(watch):
    run = watch(*python("import lowtide; lowtide.stop()"), flags=["--restart=3"], expect=75)
    assert outcomes(run) == ["rescued"]
    assert "no progress" in run.stderr


def test_a_job_that_a_scheduler_stopped_is_not_restarted(start):
    code = """
        import lowtide, signal, time
        signal.signal(signal.SIGTERM, lambda *_: lowtide.stop())
        while True:
            with lowtide.phase("save"):
                lowtide.should_stop(), lowtide.should_stop()
            open("ready", "w").close()
            time.sleep(600)
    """
    process = start(LOWTIDE, "run", "-o", "run", "--restart=3", "--", *python(code))
    wait_until(Path("ready").exists)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 75
    assert len(report_of("run")["attempts"]) == 1
