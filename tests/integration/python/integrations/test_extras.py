"""Each integration names the extra that installs its framework, and refuses too old a release."""

import os
import re
import subprocess
from pathlib import Path

import lowtide
import pytest
from support.harness import ROOT, python


def import_with(module, **versions):
    """The error, if any, on importing an integration beside checkouts that have these versions."""
    if not os.path.exists("lowtide"):
        os.symlink(Path(lowtide.__file__).parent, "lowtide")
    for package, version in versions.items():
        Path(f"{package}.py").write_text(f"__version__ = {version!r}")
    interpreter, *rest = python(f"import lowtide.integrations.{module}")
    result = subprocess.run([interpreter, "-SB", *rest], capture_output=True, text=True)
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "module",
    ["accelerate", "diffusers", "lightning", "pytorch_lightning", "transformers", "ultralytics"],
)
def test_a_missing_framework_is_named_with_its_extra(module):
    extra = module.replace("_", "-")
    assert f"needs {module}: pip install 'lowtide[{extra}]'" in import_with(module)
    assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    ("module", "older"),
    [
        ("accelerate", "1.4.0"),
        ("diffusers", "0.32.2.dev0"),
        ("lightning", "2.3.3"),
        ("pytorch_lightning", "1.9.5"),
        ("transformers", "4.9.0rc1"),
        ("ultralytics", "8.2.103"),
    ],
)
def test_a_release_before_the_one_that_is_tested_is_refused_on_import(module, older):
    extra = module.replace("_", "-")
    pins = (ROOT / "requirements" / "oldest.txt").read_text()
    oldest = re.search(rf"^{extra}==(.*)\.0$", pins, re.MULTILINE)[1]
    assert re.search(rf'"{extra}(\[torch])?>={oldest}"', (ROOT / "pyproject.toml").read_text())
    assert import_with(module, torch="2.6.0", **{module: older}) == (
        f"ImportError: lowtide.integrations.{module} needs {module} {oldest} or later, "
        f"but this is {module} {older}"
    )


def test_torch_and_a_pipeline_s_transformers_are_checked_too():
    error = import_with("diffusers", torch="2.5.1+cu124", diffusers="0.33.0")
    assert "needs torch 2.6 or later, but this is torch 2.5.1+cu124" in error
    error = import_with("diffusers", torch="2.6.0", transformers="4.49.0")
    assert "needs transformers 4.50 or later, but this is transformers 4.49.0" in error


@pytest.mark.parametrize("version", ["2.6.0a0+df5bbc0.nv24.11", "2.10.0+cpu", "3.0rc1", "unknown"])
def test_builds_of_a_later_release_get_past_the_check(version):
    error = import_with("accelerate", torch=version, accelerate="1.5.0.dev0")
    assert "cannot import name 'Accelerator'" in error  # which the checkout lacks
