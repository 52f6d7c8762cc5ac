"""--rescue, for a job that polls and for one that is unchanged."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import torch
from support.harness import MiB, job, lowtide, python, state_of, torchrun
from support.jobs.monitor.leaking import Training

RESCUE = ["--limit", "700M", "--rescue"]


def rescued(watch, *command, **options):
    run = watch(*command, flags=RESCUE, expect=75, **options)
    assert run.report["outcome"] == "rescued"
    assert {state_of(process["pid"]) for process in run.report["processes"]} == {None}
    return run


def assert_holds_the_state_of_that_step(run):
    """By the very lines that the report gives."""
    loaded = Training(seed=1)
    lines = re.findall(r"^    (\w+\.load_state_dict.*)", run.stderr, re.MULTILINE)
    exec("\n".join(lines), {"torch": torch, **loaded.state})

    expected = Training()
    [steps] = {file["steps"] for file in run.report["rescue"]["files"]}
    for _, batch in zip(range(steps), expected.epochs(), strict=False):
        expected.step(batch)
    assert loaded.scheduler.state_dict() == expected.scheduler.state_dict()
    for states in (
        lambda one: one.optimizer.state_dict()["state"],
        lambda one: one.model.state_dict(),
    ):
        torch.testing.assert_close(states(loaded), states(expected), rtol=0, atol=0)


def test_an_unchanged_job_is_saved_and_stopped(watch):
    script = shlex.join(job("monitor/leaking", "unchanged")) + "; touch published"
    run = rescued(watch, "sh", "-c", script)
    assert sorted(os.listdir(run.folder / "rescue")) == ["model.pt", "optimizer.pt", "scheduler.pt"]
    assert_holds_the_state_of_that_step(run)
    assert run.stdout == "cleaned up\n"
    assert run.report["peak_bytes"] < 700 * MiB
    assert not Path("published").exists()
    assert lowtide("verify", run.folder / "rescue").returncode == 0
    for form in ("markdown", "html"):
        assert "rescue/model.pt" in lowtide("report", run.folder, "--format", form).stdout


def test_a_python_without_lowtide_is_told_so_and_still_rescued(watch):
    Path("shadow").mkdir()
    Path("shadow/lowtide.py").touch()
    run = rescued(
        watch, *job("monitor/leaking", "unchanged"), env={**os.environ, "PYTHONPATH": "shadow"}
    )
    assert run.stderr.index("cannot import lowtide") < run.stderr.index("asking the job")
    assert_holds_the_state_of_that_step(run)


def test_only_what_is_trained_is_saved_and_without_its_wrappers(watch):
    run = rescued(watch, *job("monitor/leaking", "adversaries"))
    files = {Path(file["path"]).name: file for file in run.report["rescue"]["files"]}
    assert {name: file["class"] for name, file in files.items()} == {
        "model.pt": "Maker",
        "model-2.pt": "Linear",
        "parameters.pt": "list",
        "optimizer.pt": "Adam",
        "optimizer-2.pt": "SGD",
    }
    assert next(iter(torch.load(files["model.pt"]["path"]))) == "0.weight"
    assert list(torch.load(files["model-2.pt"]["path"])) == ["weight", "bias"]


@pytest.mark.parametrize("source", ["loader", "none"])
def test_a_step_with_two_backwards_is_not_cut(watch, source):
    run = rescued(watch, *job("monitor/leaking", "sharpness_aware", source))
    assert torch.load(run.folder / "rescue/model.pt")["bias"].item() == 0


def test_sharded_weights_are_refused_and_not_called_rescued(watch):
    flags = ["--limit=1600M", "--rescue"]
    run = watch(*torchrun(job("monitor/leaking", "sharded")), flags=flags, expect=124)
    assert "sharded" in run.report["rescue"]["fault"]
    assert run.stderr.index("sharded") < run.stderr.index("asking the job")


def test_a_destroyed_group_s_store_is_let_go(watch):
    code = """
        import gc, socket, torch, torch.distributed as dist

        def fold(rank, port):
            dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
            for _ in range(2):
                model(torch.ones(2)).sum().backward()
            dist.barrier()
            dist.destroy_process_group()

        def main(rank, port):
            fold(rank, port)
            gc.collect()
            assert rank or socket.socket().connect_ex(("127.0.0.1", port)), "it still listens"

        import torch._dynamo  # imported later, it keeps the first group alive
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        torch.multiprocessing.start_processes(main, (port,), 2, start_method="fork")
    """
    assert watch(*python(code), flags=["--rescue"]).report["outcome"] == "exited"


def test_a_stop_inside_a_save_and_a_slow_writer_after_it(watch):
    code = """
        import lowtide, threading, time
        def write():
            with open("state.json", "w", buffering=1) as file:
                for _ in range(24):
                    time.sleep(1)
                    print("1", file=file)
        with lowtide.phase("save"):
            threading.Thread(target=write).start()
            lowtide.stop()
    """
    assert "SIGTERM" not in rescued(watch, *python(code)).stderr
    assert Path("state.json").read_text() == "1\n" * 24


def test_a_job_that_polls_saves_its_own_way(watch):
    run = rescued(watch, *job("monitor/leaking", "resumable", 10**6, 2))
    assert run.report["rescue"]["by_job"]
    assert run.report["rescue"]["alarm"]["threat"] == "flag"
    assert lowtide("verify", "checkpoints").returncode == 0
    assert not (run.folder / "rescue").exists()


def test_a_job_that_does_not_answer_is_ended(watch):
    run = watch(*job("monitor/leaking", "deaf"), flags=RESCUE, expect=124)
    assert run.report["outcome"] == "over-limit"
    assert "did not answer in time" in run.stderr


def test_a_job_with_no_steps_is_ended_at_the_limit(watch):
    run = watch(*job("monitor/memory", "leak"), flags=["--limit", "100M", "--rescue"], expect=124)
    assert (run.report["outcome"], run.report["rescue"]) == ("over-limit", None)


def test_a_jump_past_the_limit_still_gets_its_rescue(watch):
    run = watch(*job("monitor/leaking", "sudden"), flags=["--limit", "510M", "--rescue"], expect=75)
    assert torch.load(run.folder / "rescue/model.pt")


def test_a_job_that_levels_off_is_left_alone(watch):
    run = watch(*job("monitor/leaking", "levelling", 450), flags=RESCUE)
    assert (run.report["outcome"], run.report["rescue"]) == ("exited", None)


def test_a_job_whose_state_cannot_be_saved_goes_on_to_the_limit(watch):
    code = """
        import os, time, torch
        model = torch.nn.Linear(2, 2)
        open(os.environ["LOWTIDE_RESCUE"], "w").close()
        kept = []
        while True:
            model(torch.ones(2)).sum().backward()
            kept.append(b"x" * (2 << 20))
            time.sleep(0.02)
    """
    run = watch(*python(code), flags=RESCUE, expect=124)
    assert "NotADirectoryError" in run.report["rescue"]["fault"]
    assert run.report["peak_bytes"] > 700 * MiB
    assert "Traceback" not in run.stderr


def test_a_rescue_replaces_nothing(watch, tmp_path):
    (tmp_path / "run0/rescue").mkdir(parents=True)
    (tmp_path / "run0/rescue/model.pt").write_text("mine")
    run = rescued(watch, *job("monitor/leaking", "unchanged"))
    assert (run.folder / "rescue/model.pt").read_text() == "mine"
    assert torch.load(run.folder / "rescue-2/model.pt")


def test_without_rescue_polling_does_nothing(watch):
    code = (
        "import lowtide, sys; print(lowtide.should_stop(), 'torch' in sys.modules); lowtide.stop()"
    )
    alone = subprocess.run(python(code), capture_output=True, text=True)
    assert (alone.returncode, alone.stdout) == (75, "False False\n")
    assert watch(*python(code), expect=75).report["outcome"] == "exited"


@pytest.mark.parametrize("flag", [["--rescue"], ["--restart", "2"], ["--fix"]])
def test_acting_needs_the_probe(flag):
    result = lowtide("run", *flag, "--no-probe", "--", "true")
    assert (result.returncode, "--no-probe" in result.stderr) == (125, True)


def test_a_poller_in_a_thread_is_followed_up(watch):
    code = """
        import lowtide, threading, time
        threading.Thread(target=lowtide.stop).start()
        time.sleep(600)
    """
    assert "did not exit, so it was sent SIGTERM" in rescued(watch, *python(code)).stderr
