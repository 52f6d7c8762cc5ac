"""--rescue, on jobs that make it hard: wrappers, GANs, ranks, threads and sudden growth."""

import os
from pathlib import Path

import pytest
import torch
from support.harness import MiB, job, python, torchrun
from support.rescues import RESCUE, assert_holds_the_state_of_that_step, rescued


def test_a_python_without_lowtide_is_warned_of_and_still_rescued(watch):
    Path("shadow").mkdir()
    Path("shadow/lowtide.py").touch()
    run = rescued(
        watch, *job("monitor/leaking", "unchanged"), env={**os.environ, "PYTHONPATH": "shadow"}
    )
    assert run.stderr.index("cannot import lowtide") < run.stderr.index("asking the job")
    assert_holds_the_state_of_that_step(run)


def test_a_lowtide_that_fails_to_import_does_not_stop_a_rescue(watch):
    Path("shadow/lowtide").mkdir(parents=True)
    Path("shadow/lowtide/__init__.py").write_text("def __getattr__(name): import lowtide._core")
    Path("shadow/lowtide/_core.py").write_text("raise ImportError('built for another machine')")
    run = rescued(
        watch, *job("monitor/leaking", "unchanged"), env={**os.environ, "PYTHONPATH": "shadow"}
    )
    assert_holds_the_state_of_that_step(run)


def test_only_what_is_trained_is_saved_and_without_its_wrappers(watch):
    run = rescued(watch, *job("monitor/leaking", "awkward_models"))
    files = {Path(file["path"]).name: file for file in run.report["rescue"]["files"]}
    assert {name: file["class"] for name, file in files.items() if "random" not in name} == {
        "model.pt": "Maker",
        "model-2.pt": "Linear",
        "parameters.pt": "list",
        "optimizer.pt": "Adam",
        "optimizer-2.pt": "SGD",
        "ema.pt": "DataParallel",
    }
    assert next(iter(torch.load(files["model.pt"]["path"]))) == "0.weight"
    assert list(torch.load(files["model-2.pt"]["path"])) == ["weight", "bias"]


@pytest.mark.parametrize("source", ["loader", "none"])
def test_a_step_with_two_backwards_is_not_cut(watch, source):
    run = rescued(watch, *job("monitor/leaking", "sharpness_aware", source))
    assert torch.load(run.folder / "rescue/model.pt")["bias"].item() == 0


def test_sharded_weights_are_saved_whole(watch):
    flags = ["--limit=1600M", "--rescue"]
    run = watch(*torchrun(job("monitor/leaking", "sharded")), flags=flags, expect=75)
    assert torch.load(run.folder / "rescue/rank-0/model.pt")["weight"].shape == (8, 8)


def test_a_destroyed_group_s_store_is_released(watch):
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

        import torch._dynamo  # if imported later, dynamo keeps the first group alive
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


def test_a_job_that_does_not_answer_is_ended(watch):
    run = watch(*job("monitor/leaking", "ignores_the_stop"), flags=RESCUE, expect=124)
    assert run.report["outcome"] == "over-limit"
    assert "did not answer in time" in run.stderr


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


def test_a_stop_in_a_thread_is_followed_by_sigterm(watch):
    code = """
        import lowtide, threading, time
        threading.Thread(target=lowtide.stop).start()
        time.sleep(600)
    """
    assert "did not exit, so it was sent SIGTERM" in rescued(watch, *python(code)).stderr
