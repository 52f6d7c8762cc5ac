"""Each integration names the extra that installs its framework."""

import os
import subprocess
from pathlib import Path

import lowtide
import pytest
from support.harness import ROOT, python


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
