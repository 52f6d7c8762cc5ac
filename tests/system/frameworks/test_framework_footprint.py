"""Each framework's save or resume adds little memory."""

import json
import subprocess

import pytest
from support.harness import job
from support.jobs.frameworks.framework_footprint import SCENARIOS


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """One job forks for each scenario, so that the frameworks are imported once."""
    command = job("frameworks/framework_footprint", 256, "lowtide")
    output = subprocess.check_output(command, cwd=tmp_path_factory.mktemp("job"), text=True)
    return {row["scenario"]: row for row in map(json.loads, output.splitlines())}


@pytest.mark.parametrize("name", [scenario.__name__ for scenario in SCENARIOS])
def test_a_save_or_resume_adds_under_32_mib(rows, name):
    assert name in rows, "the scenario raised an exception"
    assert rows[name]["written"] >= 50
    assert rows[name]["extra"] <= 32
