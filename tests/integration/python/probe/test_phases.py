"""Epochs, validations, saves and loads in real PyTorch, with no change to the job."""

import subprocess
import sys

import lowtide
import pytest
from support.harness import job, problems, python


@pytest.mark.parametrize(
    ("loop", "counts", "steps"),
    [
        ("plain", (3, 3, 3, 1), 15),
        ("subclass", (3, 3, 3, 1), 15),
        ("breaking_out_early", (3, 3, 0, 0), 15),
        ("validation_inside_the_epoch", (2, 4, 0, 0), 12),
        ("two_loaders", (3, 0, 0, 0), 21),
        ("taking_turns", (3, 0, 0, 0), 24),
        ("accumulating_two_loaders", (3, 0, 0, 0), 6),
        ("without_backward", (3, 0, 0, 0), 15),
        ("endless_subclass", (4, 3, 3, 1), 17),
        ("nested_backward", (2, 0, 0, 0), 10),
        ("other_files", (1, 0, 3, 1), 5),
        ("checkpoints_of_several_files", (2, 0, 4, 2), 10),
        ("read_to_the_end_first", (3, 3, 0, 0), 15),
        ("only_the_validation_has_a_loader", (0, 3, 0, 0), 15),
        ("counting_its_batches", (3, 3, 0, 0), 15),
        ("sampling_between_steps", (3, 3, 0, 0), 30),
        ("explicit_marks", (2, 2, 2, 0), 20),
        ("in_a_child", (3, 3, 3, 1), 16),
        ("two_ranks", (3, 0, 3, 0), 15),
    ],
)
def test_counts_equal_what_the_loop_did(watch, loop, counts, steps):
    run = watch(*job("monitor/loops", loop))
    assert (run.counts(), run.report["steps"]) == (counts, steps)
    assert [row["epoch"] for row in run.report["epochs"]] == list(range(1, counts[0] + 1))
    assert problems(run.report) == []
    assert "probe" not in " ".join(run.report["notices"])


def test_counts_stay_exact_when_marks_are_rate_limited(watch):
    run = watch(*job("monitor/loops", "many_epochs"))
    assert run.counts() == (3000, 0, 0, 0)
    assert len(run.records("probe")) < 3000


def test_wrapped_functions_look_the_same(watch):
    code = """
        import atexit, inspect, pickle, torch
        print(inspect.getfullargspec(torch.load).args, torch.save.__doc__, pickle.dumps(torch.save))
        print(type(torch.serialization.__loader__), type(iter(torch.utils.data.DataLoader([1]))))
        atexit.register(iter(torch.utils.data.DataLoader([1], num_workers=1))._shutdown_workers)
    """
    run = watch(*python(code))
    assert run.stdout == subprocess.check_output(python(code), text=True)
    assert "Error" not in run.stderr


def test_results_are_bit_identical(watch):
    unwatched = subprocess.check_output(job("monitor/loops", "results"), text=True)
    assert watch(*job("monitor/loops", "results")).stdout == unwatched
    assert unwatched.endswith("False\n")  # CUDA was not initialised


def test_phase_does_nothing_outside_a_run():
    @lowtide.phase("validation")
    def validate():
        with lowtide.phase("anything"):
            return 1

    assert validate() == 1
    with pytest.raises(KeyError), lowtide.phase("epoch"):
        raise KeyError
    with pytest.raises(TypeError, match="must be a str"):
        lowtide.phase(1)
    with pytest.raises(ValueError, match="1 to 64"):
        lowtide.phase("")


def test_importing_lowtide_does_not_import_torch():
    code = "import lowtide, sys; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
