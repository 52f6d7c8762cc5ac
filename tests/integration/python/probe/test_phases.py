"""Epochs, validations, saves and loads in real PyTorch, with no change to the job."""

import subprocess
import sys

import lowtide
import pytest
from support.harness import job, python


def test_a_plain_loop_has_its_epochs_validations_saves_and_load(watch):
    """tests/system/python/test_loop_shapes.py has the other shapes."""
    run = watch(*job("monitor/loops", "plain"))
    assert (run.counts(), run.report["steps"]) == ((3, 3, 3, 1), 15)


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
