"""--epochs, --for and --limit."""

import pickle
import shlex
import zipfile
from pathlib import Path

import pytest
from support.harness import GiB, MiB, job, python, state_of


def saved_epoch():
    with zipfile.ZipFile("last.pt") as archive:
        assert archive.testzip() is None
    import torch

    return torch.load("last.pt")["epoch"]


def assert_stopped_whole(run):
    assert run.report["outcome"] == "stopped"
    assert {state_of(process["pid"]) for process in run.report["processes"]} == {None}


def test_the_epochs_flag_ends_after_the_last_epoch_s_validation_and_save(watch):
    script = shlex.join(job("monitor/loops", "endless")) + " && touch published"
    run = watch("sh", "-c", script, flags=["--epochs", "2"])
    assert_stopped_whole(run)
    assert (run.counts(), saved_epoch(), len(run.report["epochs"])) == ((2, 2, 2, 0), 2, 2)
    assert run.stdout == "cleaned up\n"
    assert "Traceback" not in run.stderr
    assert not Path("published").exists()


def test_the_epochs_flag_waits_for_the_rank_that_saves(watch):
    run = watch(*job("monitor/loops", "two_ranks"), flags=["--epochs", "2"])
    assert_stopped_whole(run)
    assert (run.counts()[0], saved_epoch()) == (2, 2)


def test_epochs_are_counted_across_scripts(watch):
    one = python("import lowtide\nwith lowtide.phase('epoch'): print('trained')")
    run = watch("sh", "-c", f"while true; do {shlex.join(one)}; done", flags=["--epochs", "3"])
    assert run.stdout == "trained\n" * 3
    assert_stopped_whole(run)


@pytest.mark.parametrize("loop", ["swallows_system_exit", "in_a_thread"])
def test_a_job_that_system_exit_cannot_end_is_ended_anyway(watch, loop):
    run = watch(*job("monitor/loops", loop), flags=["--epochs", "1"])
    assert run.stdout == ""
    assert_stopped_whole(run)
    assert run.counts()[0] == 1


def test_a_job_that_ends_first_keeps_its_exit_code(watch):
    run = watch("sh", "-c", "exit 3", flags=["--epochs", "5"], expect=3)
    assert run.report["outcome"] == "exited"
    assert "--epochs had no effect" in run.stderr


def test_the_for_flag_ends_training_between_steps(watch):
    code = """
        import torch
        weight = torch.ones(1, requires_grad=True)
        try:
            while True:
                weight.sum().backward()
        finally:
            print("cleaned up")
    """
    run = watch(*python(code), flags=["--for", "8s"])
    assert_stopped_whole(run)
    assert run.report["seconds"] >= 8
    assert run.stdout == ("cleaned up\n" if run.report["steps"] else "")


def test_the_for_flag_ends_any_job_and_its_orphans(watch):
    run = watch("sh", "-c", "(setsid sleep 600 &); sleep 600", flags=["--for", "0.5"])
    assert len(run.report["processes"]) >= 2
    assert_stopped_whole(run)


def test_a_save_in_another_thread_is_waited_for(watch):
    code = """
        import threading, time, torch, lowtide
        begun = threading.Event()
        class Slow:
            def __reduce__(self):
                begun.set()
                time.sleep(2)
                return int, (1,)
        while True:
            with lowtide.phase("epoch"):
                threading.Thread(target=torch.save, args=(Slow(), "last.pt"), daemon=True).start()
                begun.wait()
    """
    assert_stopped_whole(watch(*python(code), flags=["--epochs", "1"]))
    assert zipfile.ZipFile("last.pt").testzip() is None


def test_the_epochs_flag_waits_for_a_thread_that_writes_a_file_itself(watch):
    code = """
        import threading, time, lowtide
        def save():
            time.sleep(0.2)
            with open("state", "wb", buffering=0) as file:
                for _ in range(20):
                    file.write(bytes(1 << 20))
                    time.sleep(0.1)
        while True:
            with lowtide.phase("epoch"):
                threading.Thread(target=save, daemon=True).start()
    """
    run = watch(*python(code), flags=["--epochs", "1"])
    assert Path("state").stat().st_size == 20 * MiB
    assert "waits for the writing of" in run.stderr


def test_a_failure_while_stopping_is_shown(watch):
    code = """
        import lowtide
        try:
            while True:
                with lowtide.phase("epoch"):
                    pass
        finally:
            raise RuntimeError
    """
    assert "Stopped as asked, but with code 1" in watch(*python(code), flags=["--epochs=1"]).stderr


def test_the_for_flag_waits_for_a_marked_save(watch):
    code = """
        import time, lowtide
        with lowtide.phase("save"):
            time.sleep(3)
            print("saved", flush=True)
        time.sleep(600)
    """
    assert watch(*python(code), flags=["--for", "1.5"]).stdout == "saved\n"


@pytest.mark.parametrize(("name", "chunk"), [("state.pkl", 10), ("state", MiB)])
def test_the_for_flag_waits_for_a_save_that_no_probe_sees(watch, name, chunk):
    code = """
        import pickle, sys, time
        log = open("log.txt", "w")
        data = pickle.dumps(bytes(10 * int(sys.argv[2])))
        with open(sys.argv[1], "wb", buffering=0) as file:
            for at in range(0, len(data), int(sys.argv[2])):
                file.write(data[at : at + int(sys.argv[2])])
                time.sleep(0.25)
        while True:
            print("a log is no checkpoint", file=log, flush=True)
            time.sleep(0.1)
    """
    run = watch(*python(code, name, chunk), flags=["--no-probe", "--for", "1.5"])
    assert_stopped_whole(run)
    assert pickle.loads(Path(name).read_bytes()) == bytes(10 * chunk)
    assert "torn" not in run.stderr


def test_the_limit_flag_ends_a_job_that_passes_it(watch):
    report = watch(*job("monitor/memory", "leak"), flags=["--limit", "100M"], expect=124).report
    assert (report["outcome"], report["limit_source"]) == ("over-limit", "flag")
    assert report["peak_bytes"] > report["limit_bytes"] == 100 * MiB


def test_the_limit_flag_counts_shared_pages_once(watch):
    assert (
        watch(*job("monitor/memory", "inherited"), flags=["--limit", "1.2G"]).report["outcome"]
        == "exited"
    )


@pytest.mark.parametrize(
    ("text", "size"),
    [("2G", 2 * GiB), ("2 GB", 2 * 10**9), ("2gib", 2 * GiB), ("1.5G", 1536 * MiB)],
)
def test_sizes_are_read_as_typed(watch, text, size):
    assert watch("true", flags=["--limit", text]).report["limit_bytes"] == size


def test_a_job_over_its_limit_is_rescued_though_its_save_outlasts_the_grace_period(watch):
    code = """
        import lowtide, time
        lowtide.should_stop()
        time.sleep(0.2)
        lowtide.should_stop()
        held = b"x" * (400 << 20)
        time.sleep(0.5)
        with lowtide.phase("save"):
            time.sleep(3.5)
        time.sleep(0.1)
        lowtide.stop()
    """
    run = watch(*python(code), flags=["--limit", "400M", "--rescue"], expect=75)
    assert run.report["outcome"] == "rescued"
