"""Lightning, Trainer and accelerate, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import lowtide
import pytest
from harness import ROOT, job, python, torchrun


@pytest.mark.timeout(900)
def test_the_cases_pass(monkeypatch):
    """They set global state, and accelerate cannot save once the toy device has been imported."""
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)  # they are meant for the outer run
    cases = [ROOT / "tests" / name for name in ("trainer_cases.py", "accelerate_cases.py")]
    options = ["-q", "--basetemp=cases", "-p", "no:cacheprovider", "--disable-warnings"]
    assert subprocess.run([sys.executable, "-m", "pytest", *options, *cases]).returncode == 0


def test_two_ranks_commit_together_or_not_at_all():
    subprocess.run(torchrun(job("accelerate_ranks")), check=True)
    assert sorted(os.listdir()) == ["alone", "export-0", "state", "tmp"]
    assert {"random_states_0.pkl", "random_states_1.pkl"} <= set(os.listdir("state"))


@pytest.mark.parametrize(
    "module",
    ["accelerate", "diffusers", "lightning", "pytorch_lightning", "transformers", "ultralytics"],
)
def test_a_missing_framework_is_named_with_its_extra(module):
    os.symlink(Path(lowtide.__file__).parent, "lowtide")
    interpreter, *rest = python(f"import lowtide.integrations.{module}")
    result = subprocess.run([interpreter, "-S", *rest], capture_output=True, text=True)
    extra = module.replace("_", "-")
    assert f"needs {module}: pip install 'lowtide[{extra}]'" in result.stderr
    assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()
