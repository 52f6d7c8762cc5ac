"""Under `--fix`, the checkpoint folders of an unchanged job appear whole or not at all."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.faults import PRELOAD
from support.files import verify
from support.harness import Run, job, python, torchrun


def test_every_kill_in_a_save_resumes_exactly(watch):
    command = job("frameworks/killed_saves", "kills", 12)
    run = watch(*command, flags=["--fix"], env=os.environ | PRELOAD)
    assert json.loads(run.stdout) == [[True] * 3] * 12


def test_a_live_job_s_hidden_folder_is_not_cleared(start):
    from lowtide.integrations._whole_folders import before_resume

    code = """
        import time
        from pathlib import Path
        from lowtide import _core
        staged = _core.StagedFolder(_core.ProgressMeter(print), Path("out/checkpoint-2"), None)
        print(staged.path(), flush=True)
        time.sleep(600)
    """
    other = start(*python(code))
    hidden = Path(other.stdout.readline().strip())
    before_resume("out/checkpoint-1")
    assert hidden.is_dir()
    other.kill()
    other.wait()
    before_resume("out/checkpoint-1")
    assert os.listdir("out") == []


def test_a_checkpoint_that_a_kill_left_empty_is_not_the_last(watch):
    for step in (9, 10):
        os.makedirs(f"out/checkpoint-{step}")
    Path("out/checkpoint-9/trainer_state.json").touch()
    code = "import transformers.trainer_utils as utils; print(utils.get_last_checkpoint('out'))"
    assert watch(*python(code), flags=["--fix"]).stdout == "out/checkpoint-9\n"


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """The folders that the frameworks write with no lowtide, and the jobs' results."""
    folder = tmp_path_factory.mktemp("stock")
    output = subprocess.check_output(job("frameworks/killed_saves", "shapes"), cwd=folder)
    return folder, json.loads(output)


def test_the_files_and_results_are_those_of_a_stock_run(stock, watch):
    run = watch(*job("frameworks/killed_saves", "shapes"), flags=["--fix"])
    assert json.loads(run.stdout) == stock[1]
    assert [name for name, case in stock[1].items() if isinstance(case["result"], str)] == []
    assert stock[1]["best"]["best"]["checkpoint-4/trainer_state.json"] == "out/checkpoint-4"


def test_whole_folders_of_every_kind_pass(stock):
    code, output = verify(stock[0])
    assert (code, "incomplete" in output) == (0, False)


@pytest.mark.parametrize(
    ("case", "lost", "said"),
    [
        ("callback", "trainer_state.json", "trainer_state.json is missing"),
        ("callback", "model.safetensors", "model.safetensors) are missing"),
        ("callback", "[ors]*.pt*", "optimizer.pt is missing; scheduler.pt is missing; rng_state"),
        ("callback", "*", "trainer_state.json is missing"),
        ("best", "[!cm]*", "trainer_state.json is missing"),
        ("only_model", "trainer_state.json", "trainer_state.json is missing"),
        ("shards", "*index.json", "model.safetensors.index.json is missing"),
        ("shards", "model-00002*", "model-00002"),
        ("adapter", "adapter_config.json", "adapter_config.json is missing"),
        ("accelerate", "random_states_0.pkl", "random_states_0.pkl is missing"),
    ],
)
def test_what_is_missing_is_named(stock, case, lost, said):
    shutil.copytree(stock[0] / case, "out")
    newest = max(Path("out").rglob("checkpoint[-_]*"))
    for file in newest.glob(lost):
        file.unlink()
    for path in ("out", newest):
        code, output = verify(path)
        assert (code, said in output) == (1, True), output


@pytest.mark.parametrize("name", ["trainer_state.json", "optimizer.pt", "rng_state.pth"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_what_is_cut_short_is_named(stock, name, share):
    shutil.copytree(stock[0] / "callback", "out")
    file = Path("out/checkpoint-4", name)
    os.truncate(file, int(file.stat().st_size * share))
    code, output = verify("out")
    assert code == 1
    assert [line for line in output.splitlines() if name in line and "good" not in line]


def test_an_export_and_a_diverged_run_are_whole(stock):
    shutil.copytree(stock[0] / "callback/checkpoint-4", "checkpoint-4")
    Path("checkpoint-4/trainer_state.json").write_text('{"loss": [NaN, Infinity], "a": "\\"{"}')
    ignore = shutil.ignore_patterns("*.pt", "*.pth", "*_state.json")
    shutil.copytree("checkpoint-4", "final", ignore=ignore)
    assert [verify(path)[0] for path in ("checkpoint-4", "final")] == [0, 0]


def test_ranks_write_one_folder(tmp_path):
    run = Run(tmp_path / "run", torchrun(job("frameworks/killed_saves", "on_ranks")), ["--fix"])
    for rank in (0, 1):
        *of_trainer, of_accelerate = json.loads(Path(f"seen-{rank}.json").read_text())
        for names in of_trainer:
            assert {"rng_state_0.pth", "rng_state_1.pth", "trainer_state.json"} <= set(names)
        assert {"model.safetensors", "random_states_1.pkl"} <= set(of_accelerate)
    fixes = {fix["action"]: fix["count"] for fix in run.report["fixes"]}
    assert (fixes["whole-folder"], "folder-fallback" in fixes) == (5, False)
    assert verify("out", "all", "main")[0] == 0
    os.remove("out/checkpoint-3/rng_state_1.pth")
    assert "rng_state_1.pth is missing" in verify("out")[1]


def test_a_framework_that_is_too_old_writes_in_place(monkeypatch):
    import accelerate
    from lowtide.integrations._whole_folders import save_accelerate

    monkeypatch.setattr(accelerate, "__version__", "1.4.0")
    reasons = []
    given = save_accelerate(lambda why, _: reasons.append(why), lambda _, to: to, None, "out")
    assert given == "out"
    assert reasons == ["lowtide needs accelerate 1.5 or later, but this is accelerate 1.4.0"]
