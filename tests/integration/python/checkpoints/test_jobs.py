"""A job replaces and prunes its own checkpoints, and no others. Every job here ends by a kill."""

import ctypes
import functools
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lowtide
import pytest
import torch
from support import faults, fork_server
from support.harness import DATA
from support.jobs.checkpoint.sharded_training import join
from support.jobs.checkpoint.sharing import Job, Trainer, savers

LIVE, OTHERS = "is saving its checkpoints in", "is another job's checkpoint"


def _run(name, arguments):
    globals()[name].__wrapped__(**arguments)


def forking(test):
    """Runs the test in a process of the fork server, which has no threads."""

    @functools.wraps(test)
    def in_fork_server(**arguments):
        fork_server.call(_run, test.__name__, arguments)

    return pytest.mark.usefixtures("fork_server")(in_fork_server)


def drop_capabilities():
    """Otherwise root may write anywhere."""
    version_3 = 0x20080522
    header, none = (ctypes.c_uint32 * 2)(version_3, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, none) == 0


def finished(name, *steps):
    with Job(name) as job:
        job.resume()
        assert job.save(*steps) is None


@pytest.mark.parametrize("keeps_object", [False, True])
@forking
def test_of_two_live_jobs_the_first_to_save_has_the_folder(keeps_object):
    with Job("a", keeps_object=keeps_object) as a, Job("b") as b, Job("c") as c:
        assert (b.resume(), a.resume(), a.save(10, 20)) == (None, None, None)
        assert c.resume() == 20
        for other, step in [(b, 10), (b, 20), (b, 30), (c, 20), (c, 30)]:
            assert LIVE in other.save(step)
        assert a.save(30) is None
    assert savers() == {20: "a", 30: "a"}


@forking
def test_a_second_trainer_is_refused_at_its_first_step():
    with Job("a") as a, Job("b") as b, Job("c") as c:
        assert (a.resume(), b.resume(), a.step()) == (None, None, None)
        assert LIVE in b.step()
        assert (a.save(1), c.resume()) == (None, 1)
        assert "read_only=True" in c.step()


@forking
def test_a_live_job_s_checkpoint_may_start_a_job_in_another_folder():
    with Job("a") as a, Job("b") as b:
        assert (a.save(1), b.resume(folder="branch"), b.resume()) == (None, None, 1)
        assert (b.step(), b.save(2, folder="branch"), a.save(2)) == (None, None, None)


@pytest.mark.parametrize("step", [5, 20, 25])
@forking
def test_a_new_job_cannot_save_among_a_finished_job_s(step):
    finished("a", 10, 20)
    with Job("b") as b:
        assert OTHERS in b.save(step)
        finished("a again", 30)  # the refused job holds nothing
    assert savers() == {20: "a", 30: "a again"}


@forking
def test_a_refused_save_is_kept_where_the_error_says():
    finished("a", 10)
    with Job("b") as b:
        spare = re.search(r"Step 5 is saved in (.*) instead", b.save(5))[1]
    with Job("b again") as b:
        assert (b.resume(folder=spare), b.save(6, folder=spare)) == (5, None)
    assert (savers(), savers(spare)) == ({10: "a"}, {5: "b", 6: "b again"})


def refused_on_ranks(rank):
    join(rank, 2, "tmp/store")
    with pytest.raises(lowtide.UsageError, match=OTHERS) as refusal:
        lowtide.Checkpoints("run").save(5, {"rank": rank})
    spare = re.search(r"saved in (.*) instead", str(refusal.value))[1]
    return lowtide.Checkpoints(spare).resume(state := {"rank": None}), state["rank"]


@pytest.mark.usefixtures("fork_server")
def test_a_refused_save_of_several_ranks_is_kept():
    shutil.copytree(DATA / "checkpoint-1", "run")
    assert fork_server.call_each(refused_on_ranks, [(0,), (1,)]) == [(5, 0), (5, 1)]


@pytest.mark.parametrize("first", [20, 30])
@forking
def test_of_two_that_resumed_one_checkpoint_only_one_goes_on(first):
    finished("a", 10, 20)
    with Job("late") as late:
        assert late.resume() == 20
        finished("early", first)
        before = savers()
        assert all(OTHERS in late.save(step) for step in (20, 30, 40))
    assert savers() == before


@forking
def test_restarts_go_on_pruning_in_a_copied_or_moved_folder():
    finished("a", 1, 2)
    for step, relocate in enumerate([shutil.copytree, os.rename], 3):
        os.rename("run", f"was-{step}")
        relocate(f"was-{step}", "run")
        finished(str(step), step)
    assert (savers(), savers("was-3")) == ({3: "3", 4: "4"}, {1: "a", 2: "a"})


@forking
def test_a_job_goes_back_and_over_damage():
    finished("a", 10, 20)
    with Job("b", keeps_object=False) as b:
        assert (b.resume(10), b.save(15, 20)) == (10, None)
    os.truncate("run/step-000000020.pt", 100)
    finished("c", 16, 30, 40)
    assert savers() == {30: "c", 40: "c"}


@forking
def test_a_checkpoint_that_was_copied_in_stays():
    finished("other", 5)
    os.rename("run", "other")
    finished("a", 10)
    shutil.copy("other/step-000000005.pt", "run")
    finished("a", 20, 30, 40)
    assert savers() == {5: "other", 30: "a", 40: "a"}


@forking
def test_checkpoints_without_a_name_belong_to_the_job_that_resumes_them():
    shutil.copytree(DATA / "checkpoint-1", "run")
    with Job("new") as new:
        assert OTHERS in new.save(8)
    checkpoints = lowtide.Checkpoints("run", keep=2)
    assert checkpoints.resume({}, strict=False) == 7
    Trainer("a", keeps_object=False).save(8)
    with Job("a") as restarted:
        assert (restarted.resume(), restarted.save(9)) == (8, None)
    assert savers() == {8: "a", 9: "a"}


@forking
def test_a_restart_keeps_its_second_folder_which_it_never_resumes():
    for step in (1, 2, 3):
        with Job("a") as job:
            job.resume()
            assert (job.save(step, folder="best"), job.save(step)) == (None, None)
    assert savers("best") == {2: "a", 3: "a"}


@forking
def test_two_jobs_from_one_base_are_two_jobs():
    finished("base", 1)
    with Job("a") as a:
        assert (a.resume(), a.save(2, folder="tuned")) == (1, None)
    with Job("b") as b:
        assert b.resume() == 1
        assert OTHERS in b.save(2, folder="tuned")


@forking
def test_a_worker_that_outlives_its_job_blocks_nothing():
    with Job("a") as a:
        a.save(1)
        worker = a.fork_a_worker()
    try:
        finished("b", 2, 3)
    finally:
        os.kill(worker, signal.SIGKILL)
    assert savers() == {2: "b", 3: "b"}


@forking
def test_forked_and_threaded_savers_are_the_same_job():
    with Job("a") as a:
        a.resume()
        assert [a.save_in_a_fork(step) for step in (1, 2, 3)] == [0, 0, 0]
        assert (a.save(4), a.save_in_a_fork(5)) == (None, 0)
    assert savers() == {4: "a", 5: "a"}
    trainer = Trainer("b")
    trainer.resume()
    with ThreadPoolExecutor(4) as threads:
        for step in (6, 7):
            list(threads.map(trainer.save, [step] * 8))
    assert savers() == {6: "b", 7: "b"}


@forking
def test_a_launcher_hands_its_folder_to_a_child_once_it_is_done():
    launcher = Trainer("launcher")
    launcher.save(0)
    with Job("child") as child:
        assert child.resume() == 0
        assert LIVE in child.save(1)
        launcher.objects.clear()
        assert child.save(1, 2) is None
    assert savers() == {1: "child", 2: "child"}


def test_a_second_run_in_one_process_does_not_replace_the_first():
    Trainer("first", keeps_object=False).save(10, 10)
    second = Trainer("second")
    with pytest.raises(lowtide.UsageError, match="another run of this process"):
        second.save(10)
    assert savers() == {10: "first"}
    shutil.rmtree("run")
    second.save(10)
    assert savers() == {10: "second"}


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam])
def test_a_second_run_is_told_from_a_grown_model_by_the_steps_that_it_took(kind):
    def train_and_save(name, first, last):
        model = torch.nn.Linear(2, 2)
        optimizer = kind(model.parameters())
        model(torch.ones(2)).sum().backward()
        for _ in range(first, last):
            optimizer.step()
        state = {"model": model, "optimizer": optimizer, "job": name}
        lowtide.Checkpoints("run", keep=1).save(last, state)

    train_and_save("first", 0, 5)
    with pytest.raises(lowtide.UsageError, match="another run of this process"):
        train_and_save("second", 0, 10)
    assert savers() == {5: "first"}
    train_and_save("grown", 5, 10)
    assert savers() == {10: "grown"}


def test_two_runs_that_began_together_in_one_process_stay_apart():
    (a, a_state), (b, b_state) = ((lowtide.Checkpoints("run"), Trainer(n).state) for n in "ab")
    assert (a.resume(a_state), b.resume(b_state)) == (None, None)
    a.save(10, a_state)
    with pytest.raises(lowtide.UsageError, match="another run of this process"):
        b.save(15, b_state)
    a.save(20, a_state)
    assert savers() == {10: "a", 20: "a"}


@forking
def test_a_folder_that_cannot_be_written_is_refused_at_resume_unless_the_job_only_reads():
    finished("a", 1)
    Path("file").touch()
    trainer = Trainer("b")
    weights = {"model": trainer.state["model"]}
    for folder in ("file", "file/run", "/proc/run"):
        with pytest.raises(OSError, match=folder):
            lowtide.Checkpoints(folder).resume(weights)
    os.mkdir("empty")
    for folder in ("run", "empty"):
        os.chmod(folder, 0o555)
    os.chmod("run/step-000000001.pt", 0o444)
    drop_capabilities()
    assert lowtide.Checkpoints("run").resume(weights, strict=False) == 1
    for folder, state in [("run", trainer.state), ("empty/run", weights)]:
        with pytest.raises(PermissionError, match="read_only=True"):
            lowtide.Checkpoints(folder).resume(state)
    reader = lowtide.Checkpoints("run", read_only=True)
    assert reader.resume(trainer.state) == 1
    with pytest.raises(lowtide.UsageError, match="read_only"):
        reader.save(2, trainer.state)


@pytest.mark.parametrize("keep", [None, 300])
@forking
def test_a_late_save_makes_as_many_calls_as_an_early_one(keep):
    def calls_per_save(steps, keep=keep):
        with faults.injected() as calls:
            for step in steps:
                lowtide.Checkpoints("run", keep=keep).save(step, {"w": torch.ones(1)})
                if keep is None:
                    Path("run/metrics.new").touch()
                    os.rename("run/metrics.new", "run/metrics")
        return len(calls) / len(steps)

    few = 20 if keep else None  # so that the early saves prune too
    calls_per_save(range(20), few)
    early = calls_per_save(range(20, 40), few)
    calls_per_save(range(40, 400))
    assert calls_per_save(range(400, 440)) < 1.5 * early
    assert len(list(Path("run").glob("step-*"))) == (keep or 440)


def test_pruning_a_large_folder_notices_what_was_removed():
    checkpoints = lowtide.Checkpoints("run", keep=130)
    paths = [checkpoints.save(step, {}) for step in range(131)]
    for path in paths[50:60]:
        path.unlink()
    checkpoints.save(131, {})
    assert paths[1].exists()
