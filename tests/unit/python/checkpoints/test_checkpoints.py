"""`Checkpoints` in one process: saving, resuming, falling back and pruning."""

import collections
import os
import random
import shutil
import warnings
from pathlib import Path

import lowtide
import numpy as np
import pytest
import torch
from support.checkpoint_folders import filled, resumed, state_at
from support.tensors import assert_same, damage, small_model


def steps_on_disk():
    return sorted(int(path.stem[5:]) for path in Path("run").glob("step-0*.pt"))


def test_with_nothing_saved_nothing_happens():
    assert resumed() is None
    assert not os.path.exists("run")


def test_the_newest_goes_by_number_and_step_zero_counts():
    checkpoints, _ = filled(0)
    assert resumed() == 0
    for step in (999_999_999, 1_000_000_000):
        checkpoints.save(step, state_at(0))
    assert checkpoints.resume(state_at(0)) == 1_000_000_000


def test_a_checkpoint_is_an_ordinary_torch_file():
    model = small_model(0)
    path = lowtide.Checkpoints("a/b/c").save(7, {"model": model, "best": 0.5})
    assert_same(torch.load(path)["model"], model.state_dict())
    target = lowtide.load(path, into={"model": small_model(1), "best": 0})
    assert_same(target["model"].state_dict(), model.state_dict())


def test_generators_come_back():
    def draw():
        own = state["python"].random(), torch.rand(1, generator=state["torch"])
        numpy = [generator.normal() for generator in state["numpy"]]
        return [random.gauss(0, 1), np.random.normal(), torch.rand(1), *own, *numpy]

    kinds = np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64
    numpy = [np.random.RandomState(), *(np.random.Generator(kind()) for kind in kinds)]
    state = {"python": random.Random(), "torch": torch.Generator(), "numpy": numpy}
    draw()
    checkpoints = lowtide.Checkpoints("run")
    checkpoints.save(1, state)
    expected = draw()
    checkpoints.resume(state)
    assert_same(draw(), expected)
    checkpoints.resume(state, rng=False)
    # The three global generators go on, and the seven in the state are still restored.
    assert [a == b for a, b in zip(draw(), expected, strict=True)] == [False] * 3 + [True] * 7


def cut_short(path):
    os.truncate(path, os.path.getsize(path) // 2)


DAMAGES = {
    "flipped": lambda path: damage(path, torch.load(path)["weights"]),
    "cut short": cut_short,
    "garbled start": lambda path: path.write_bytes(b"?" * 512 + path.read_bytes()[512:]),
    "empty": lambda path: os.truncate(path, 0),
}


@pytest.mark.parametrize("kind", DAMAGES)
def test_a_damaged_checkpoint_is_skipped_with_a_warning_and_saved_over(kind):
    _, paths = filled(1, 2, 3)
    for step in (2, 3):
        DAMAGES[kind](paths[step])
    with pytest.warns(UserWarning, match="resumed from step 1") as warned:
        assert resumed() == 1
    assert [paths[3].name in str(warning.message) for warning in warned] == [True, False]
    filled(2, 3)
    assert resumed() == 3


def test_a_folder_with_only_damaged_checkpoints_is_an_error():
    _, paths = filled(1, 2)
    cut_short(paths[1])
    DAMAGES["flipped"](paths[2])
    with pytest.raises(lowtide.CorruptError, match=r"(?s)nothing was changed.*02\.pt.*01\.pt"):
        resumed()


def test_without_strict_a_damaged_checkpoint_leaves_no_trace():
    checkpoints, _ = filled(1)
    path = checkpoints.save(2, {**state_at(2), "newer": torch.ones(3)})
    DAMAGES["flipped"](path)
    state = {**state_at(0), "newer": torch.zeros(3)}
    with pytest.warns(UserWarning, match="skipping"), pytest.warns(match="'newer'"):
        checkpoints.resume(state, strict=False, verify_first=False)
    assert_same(state, {**state_at(1), "newer": torch.zeros(3)})


def test_a_mismatch_does_not_fall_back_to_an_older_step():
    checkpoints, _ = filled(1)
    checkpoints.save(2, {**state_at(2), "ema": torch.ones(1)})
    with pytest.raises(lowtide.MismatchError, match="'ema'"):
        resumed()


def test_a_named_step_never_falls_back_to_another():
    _, paths = filled(1, 2, 3)
    assert resumed(step=2) == 2
    cut_short(paths[2])
    with pytest.raises(lowtide.CorruptError):
        resumed(step=2)
    with pytest.raises(FileNotFoundError, match=r"no step 4.*3, 2, 1"):
        resumed(step=4)


@pytest.mark.parametrize("is_new_process", [False, True])
def test_pruning_counts_only_good_checkpoints(is_new_process):
    checkpoints, paths = filled(1, 2, 3, keep=2)
    assert steps_on_disk() == [2, 3]
    DAMAGES["flipped"](paths[3])
    checkpoints = lowtide.Checkpoints("run", keep=2) if is_new_process else checkpoints
    checkpoints.save(4, state_at(4))
    assert steps_on_disk() == [2, 3, 4]
    checkpoints.save(5, state_at(5))
    assert steps_on_disk() == [4, 5]


def test_only_what_lowtide_wrote_is_removed_or_replaced():
    checkpoints, paths = filled(5, keep=1)
    shutil.copy(paths[5], "run/best.pt")
    os.symlink("best.pt", "run/step-000000003.pt")
    os.mkdir("run/step-000000002.pt")
    for step in (1, 7):
        torch.save({}, f"run/step-00000000{step}.pt")
    checkpoints.save(6, state_at(6))
    assert steps_on_disk() == [1, 2, 3, 6, 7]
    with pytest.raises(lowtide.Error, match="would be overwritten"):
        checkpoints.save(7, state_at(7))
    assert torch.load("run/step-000000007.pt") == {}


def test_saving_below_the_newest_is_refused():
    checkpoints, _ = filled(10, 20, 20)
    checkpoints.resume(state_at(0))
    checkpoints.save(30, state_at(30))
    for writer in (checkpoints, lowtide.Checkpoints("run")):
        with pytest.raises(lowtide.Error, match="step 25 below step 30"):
            writer.save(25, state_at(25))
    assert steps_on_disk() == [10, 20, 30]


def test_after_going_back_the_new_checkpoints_are_kept():
    filled(10, 20, 30)
    checkpoints = lowtide.Checkpoints("run", keep=1)
    checkpoints.resume(state_at(0), step=10)
    with pytest.warns(UserWarning, match=r"30\.pt is from before this run went back"):
        checkpoints.save(11, state_at(11))
    assert steps_on_disk() == [11, 20, 30]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        checkpoints.save(31, state_at(31))
    assert steps_on_disk() == [31]


def test_abandoned_checkpoints_do_not_count_as_kept():
    filled(10, 20, 30)
    checkpoints = lowtide.Checkpoints("run", keep=2)
    checkpoints.resume(state_at(0), step=10)
    with pytest.warns(UserWarning, match="went back"):
        checkpoints.save(17, state_at(17))
    checkpoints.save(31, state_at(31))
    assert 17 in steps_on_disk()


@pytest.mark.parametrize("saved_after", [3, 7, 8])
def test_a_stateful_loader_with_its_own_generator(saved_after):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def batches(seed, checkpoints):
        generator = torch.Generator().manual_seed(seed)
        loader = StatefulDataLoader(range(8), 2, shuffle=True, generator=generator)
        state = {"loader": loader, "seen": []}
        is_first = checkpoints.resume(state) is None
        while len(state["seen"]) < 16:
            for batch in loader:
                state["seen"].append(batch.tolist())
                if is_first and len(state["seen"]) == saved_after:
                    checkpoints.save(saved_after, state)
        return state["seen"]

    assert batches(1, lowtide.Checkpoints("run")) == batches(2, lowtide.Checkpoints("run"))


def test_a_newer_format_is_not_skipped():
    _, paths = filled(1, 2)
    data = paths[2].read_bytes()
    paths[2].write_bytes(data.replace(b"lowtide-checkpoint-1", b"lowtide-checkpoint-3"))
    with pytest.raises(lowtide.UnsupportedError, match="newer lowtide"):
        resumed()


class Scheduler:
    def state_dict(self):
        return {"rates": [0.1, print]}

    def load_state_dict(self, state):
        pass


@pytest.mark.parametrize(
    ("value", "key"),
    [
        (lambda: 0, ""),
        (torch.ones(1, device="meta"), ""),
        ({"inner": [object()]}, "['inner'][0]"),
        ({object(): 2}, ""),
        (Scheduler(), "['rates'][1]"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_resume_could_not_read_is_refused_by_key(value, key):
    with pytest.raises(lowtide.UnsupportedError) as error:
        lowtide.Checkpoints("run").save(1, {"odd": value})
    assert f"state['odd']{key} is" in str(error.value)
    assert not os.path.exists("run")


@pytest.mark.filterwarnings("ignore")
def test_all_that_weights_only_reads_is_taken():
    data = [b"\xff", {1}, 1j, torch.half, torch.Size([2]), collections.Counter("ab"), 2**2000]
    checkpoints = lowtide.Checkpoints("run")
    checkpoints.save(1, {"data": data, "sparse": torch.eye(2).to_sparse()})
    state = {"data": None, "sparse": torch.zeros(2, 2).to_sparse()}
    checkpoints.resume(state)
    assert_same([state["data"], state["sparse"].to_dense()], [data, torch.eye(2)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lowtide.Checkpoints("run", keep=0), "at least 1"),
        (lambda: lowtide.Checkpoints(""), "not a path"),
        (lambda: lowtide.Checkpoints("run").save(-1, {}), "cannot be -1"),
        (lambda: lowtide.Checkpoints("run").save({}, 1), "step must be an int"),
        (lambda: lowtide.Checkpoints("run").save(1, small_model(0)), "must be a dict"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
