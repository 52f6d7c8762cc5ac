"""Saves on FUSE mounts that behave as object stores do. Two mounts stand for two nodes."""

import os
import time
from contextlib import closing
from pathlib import Path

import lowtide
import pytest
import safetensors.torch
import torch
from lowtide import _core
from lowtide.integrations._hidden_folder import HiddenFolder
from lowtide.integrations._whole_folders import last_checkpoint
from support import harness
from support.frameworks import language_model
from support.jobs.checkpoint import sharded_training, two_nodes
from support.object_store import mounted
from torch.distributed.tensor import DTensor, Shard

KINDS = ["mountpoint", "gcsfuse", "drive"]
each_kind = pytest.mark.parametrize("kind", KINDS)


def on_two_nodes(kind, work, *arguments):
    with mounted(kind, "a", "b"):
        return work(*arguments)


@each_kind
def test_a_kill_leaves_the_old_or_the_new_save_and_a_live_one_is_left_alone(fork_server, kind):
    assert set(fork_server.call(on_two_nodes, kind, two_nodes.check_all, "a", "b", 12)) == {1, 2}
    if kind == "gcsfuse":  # only the trial of the file system writes out of order
        assert {Path(name).suffix for name in Path("bucket.staged").read_text().split()} == {
            ".trial"
        }


def leave_and_age_leftovers():
    here, there = Path("a").absolute(), Path("b").absolute()
    counts = []
    for target in two_nodes.TARGETS:
        ours, theirs = two_nodes.saved_once(target, here, there)
        two_nodes.was_killed(two_nodes.start(target.save, ours, 2, lambda: os._exit(0)))
        for age in (0, 25 * 3600):
            for path in Path("bucket").rglob("*"):
                os.utime(path, (time.time() - age,) * 2)
            two_nodes.was_killed(two_nodes.start(target.save, theirs, 3))
            counts.append(len(two_nodes.hidden_in(theirs)))
    return counts


def test_another_nodes_leftovers_go_after_a_day(fork_server):
    counts = fork_server.call(on_two_nodes, "gcsfuse", leave_and_age_leftovers)
    assert (min(counts[::2]) > 0, max(counts[1::2])) == (True, 0)


class TrainerFolder:
    NAMES = ("model.safetensors", "shards/optimizer.pt", "trainer_state.json")

    def save(self, folder, step):
        with HiddenFolder(folder / f"checkpoint-{step}", None, 0) as hidden:
            (hidden.path / "shards").mkdir()
            for name in self.NAMES:
                (hidden.path / name).write_text(str(step))
            hidden.commit()


def resume_after_each_kill():
    """For each kill: whether checkpoint-2 exists, and the step of each file that a resume gets."""
    here, there, trainer = Path("a").absolute(), Path("b").absolute(), TrainerFolder()

    def save_with_kill(call):
        ours, theirs = two_nodes.saved_once(trainer, here, there)
        two_nodes.was_killed(two_nodes.start(two_nodes.save_with_kill, trainer, ours, call))
        picked = Path(last_checkpoint(theirs))
        steps = "".join((picked / name).read_text() for name in trainer.NAMES)
        return (theirs / "checkpoint-2").exists(), steps

    save_with_kill(-1)
    calls = enumerate(Path("calls").read_text().split())
    return {save_with_kill(number) for number, name in calls if name in ("mkdir", "rename")}


def test_a_trainer_resumes_from_a_whole_folder_after_any_kill(fork_server):
    outcomes = fork_server.call(on_two_nodes, "gcsfuse", resume_after_each_kill)
    assert outcomes == {(False, "111"), (True, "111"), (True, "222")}


def train_on_a_rank(rank):
    sharded_training.join(rank, 2, "store")
    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    state = {"weight": DTensor.from_local(torch.zeros(9), mesh, [Shard(0)]), "rank": -1}
    checkpoints = lowtide.Checkpoints(Path("ab"[rank], "ranks"), keep=1)
    assert checkpoints.resume(state) is None
    for step in (1, 2, 2):
        state["weight"].to_local().add_(rank + 1)
        checkpoints.save(step, {**state, "rank": rank})
    state["weight"].to_local().zero_()
    assert checkpoints.resume(state) == 2
    assert (state["weight"].to_local()[0], state["rank"]) == (3 * rank + 3, rank)


def use_the_whole_interface():
    from accelerate import Accelerator
    from accelerate.utils import ProjectConfiguration
    from lowtide.integrations.accelerate import add_hooks
    from lowtide.integrations.transformers import save_pretrained

    ranks = [two_nodes.start(train_on_a_rank, rank) for rank in range(2)]
    assert not any(list(map(two_nodes.was_killed, ranks)))
    assert sorted(os.listdir("bucket/ranks"))[1:] == ["step-000000002.pt"]

    for width in (8, 16):
        model = language_model(width=width, layers=1)
        save_pretrained(model, "a/model", max_shard_size="10KB")
        lowtide.save(model, "a/x.safetensors")
        lowtide.save(model, "a/x.pt")
    copies = [type(model).from_pretrained("bucket/model"), torch.load("bucket/x.pt")]
    copies += [safetensors.torch.load_file("bucket/x.safetensors"), lowtide.load("b/x.safetensors")]
    assert set(map(lowtide.sha256, copies)) == {lowtide.sha256(model)}

    project = ProjectConfiguration("a/run", automatic_checkpoint_naming=True, total_limit=1)
    accelerator = Accelerator(cpu=True, project_config=project)
    add_hooks(accelerator)
    layer = accelerator.prepare(torch.nn.Linear(1, 1))
    for value in (1, 2):
        torch.nn.init.constant_(layer.weight, value)
        accelerator.save_state()
    torch.nn.init.zeros_(layer.weight)
    os.mkdir("a/run/checkpoints/checkpoint_2")  # as a kill may leave it
    accelerator.load_state()
    assert layer.weight.item() == 2
    accelerator.save_state()
    assert os.listdir("bucket/run/checkpoints") == ["checkpoint_2"]
    assert harness.lowtide("verify", "b").returncode == 0
    return two_nodes.hidden_in("bucket")


@pytest.mark.parametrize("kind", KINDS[:2])
def test_files_folders_and_ranks(fork_server, kind):
    assert fork_server.call(on_two_nodes, kind, use_the_whole_interface) == []


def save_where_nothing_can_be_removed():
    with pytest.raises(PermissionError, match="--allow-delete"):
        lowtide.Checkpoints("a/run").resume({})
    lowtide.save({"x": torch.ones(1)}, "a/x.safetensors")
    with pytest.raises(PermissionError, match="--allow-delete"):
        lowtide.save({"x": torch.zeros(1)}, "a/x.safetensors")
    return lowtide.load("b/x.safetensors")["x"].item()


def test_a_place_that_cannot_hold_checkpoints_is_refused_at_the_resume(fork_server):
    assert fork_server.call(on_two_nodes, "no-delete", save_where_nothing_can_be_removed) == 1


def save_values_that_differ_each_time():
    lowtide.save({"x": torch.ones(9)}, "a/x.safetensors")
    noise = lowtide.deferred(lambda: torch.rand(9), [9], torch.float32)
    try:
        lowtide.save({"x": noise}, "a/x.safetensors")
    except lowtide.Error as error:
        return str(error), lowtide.load("b/x.safetensors")["x"].sum().item()
    return "", lowtide.load("b/x.safetensors")["x"].sum().item()


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_value_is_computed_twice_only_where_it_must_be(fork_server, kind):
    error, total = fork_server.call(on_two_nodes, kind, save_values_that_differ_each_time)
    assert ("read twice" in error, total == 9) == (kind == "mountpoint",) * 2


def commit_as_a_rescue_does(has_package):
    from lowtide.probe.rescue import writing

    writing.has_lowtide_package = lambda: has_package
    for version in "12":
        with writing.staging_in("a", "last") as staging:
            os.mkdir(new := os.path.join(staging, "last"))
            Path(new, "state.json").write_text(version)
            writing.commit(new, "a/last")
        writing.save_file({"version": version}, "a/model.pt")
    assert sorted(os.listdir("bucket")) == ["last", "model.pt"]
    return Path("b/last/state.json").read_text(), torch.load("bucket/model.pt")["version"]


@pytest.mark.parametrize("has_package", [True, False])
@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_rescue_replaces_its_files_and_folders(fork_server, kind, has_package):
    assert fork_server.call(on_two_nodes, kind, commit_as_a_rescue_does, has_package) == ("2", "2")


def record_a_run():
    result = harness.lowtide("run", "-o", "a/run", "--", "sleep", "0.5")
    return result.returncode, result.stderr, harness.report_of("b/run")["outcome"]


def test_a_recording_on_mountpoint_is_whole(fork_server):
    code, messages, outcome = fork_server.call(on_two_nodes, "mountpoint", record_a_run)
    assert (code, outcome, "cannot" in messages) == (0, "exited", False), messages
    assert os.path.getsize("bucket/run/report.html") > 0


def commit_from_both_nodes_at_once():
    ours, theirs = two_nodes.saved_once(
        two_nodes.Folder(), Path("a").absolute(), Path("b").absolute()
    )

    def wait_for_both(name):
        Path(name).touch()
        while not (os.path.exists("ready 2") and os.path.exists("ready 3")):
            time.sleep(0.001)

    def save(folder, version):
        with closing(_core.StagedFolder(two_nodes.PROGRESS, folder / "model", None)) as staged:
            for number in range(20):
                (staged.path() / f"{number}.bin").write_text(version)
            wait_for_both(f"ready {version}")
            staged.commit([], staged.path())

    nodes = [two_nodes.start(save, ours, "2"), two_nodes.start(save, theirs, "3")]
    assert not any(list(map(two_nodes.was_killed, nodes)))
    return {path.read_text() for path in ours.glob("model/*.bin")}


@pytest.mark.parametrize("kind", KINDS[:2])
def test_two_nodes_that_commit_one_folder_take_turns(fork_server, kind):
    assert fork_server.call(on_two_nodes, kind, commit_from_both_nodes_at_once) in ({"2"}, {"3"})


def test_a_journal_in_a_downloaded_folder_reaches_nothing_outside_it():
    Path("model/.lowtide-model.staging").mkdir(parents=True)
    for path in ("kept", "model/.lowtide-model.staging/kept"):
        Path(path).write_text(path)
    Path("model/up").symlink_to("..")
    own = "S.lowtide-model.staging"
    wrong = [f"{own} T.. +kept", f"{own} Tup +kept", "S.. T. +kept", f"{own} T. +kept -../kept"]
    wrong += [f"{own} T. +kept -up/kept", f"{own} T. +kept +kept/x", f"{own} T. -kept"]
    for text in [*wrong, f"{own} T. +kept"]:
        Path("model/.lowtide-0.journal").write_text(f"{text} E ".replace(" ", "\0"))
        assert (_core.whole_copy_of(Path("model")) is None) == (text in wrong), text
        assert Path("kept").read_text() == "kept"
