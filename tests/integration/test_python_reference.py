"""The reference of the Python package has the package's own signatures, and its samples run."""

import inspect
import os
import re
import shutil
from pathlib import Path

import lowtide
import pytest
import torch
from lowtide import integrations
from support.harness import DATA, ROOT
from support.harness import lowtide as program
from support.manual.pages import PAGES
from support.manual.samples import run_page
from support.manual.signatures import assert_explained, members_of, signature_of, signatures_in
from support.tensors import assert_same

PYTHON, FRAMEWORKS = PAGES["reference/python.md"], PAGES["reference/frameworks.md"]
PUBLIC = {name: getattr(lowtide, name) for name in lowtide.__all__}
CLASSES = {name: value for name, value in PUBLIC.items() if inspect.isclass(value)}
ERRORS = {name for name, cls in CLASSES.items() if issubclass(cls, Exception)}
MEMBERS = {name: member for cls in CLASSES.values() for name, member in members_of(cls).items()}
# A program gets a Report from `report`, and makes none itself.
CALLED = {f"lowtide.{name}": PUBLIC[name] for name in PUBLIC.keys() - ERRORS - {"Report"}}


def test_the_page_has_each_function_and_class_with_its_signature():
    documented = {n: s for n, s in signatures_in(PYTHON).items() if n.startswith("lowtide.")}
    assert documented == {name: signature_of(value) for name, value in CALLED.items()}
    assert {name.removeprefix("lowtide.").lower() for name in CALLED} <= PYTHON.anchors()


def test_the_page_has_each_method_and_attribute():
    documented = dict(re.findall(r"`([A-Z]\w+\.\w+)(\(.*?\))?`", PYTHON.text))
    documented |= {n: s for n, s in signatures_in(PYTHON).items() if not n.startswith("lowtide.")}
    assert documented == {
        name: signature_of(member) if inspect.isfunction(member) else ""
        for name, member in MEMBERS.items()
    }
    assert [name for name, member in MEMBERS.items() if member and not member.__doc__] == []


def test_the_page_has_each_error():
    assert PYTHON.names_in_table("Error") == ERRORS


def test_the_page_has_each_key_of_metrics():
    watcher = (ROOT / "src/monitor/supervise/job_metrics.cpp").read_text()
    probe = (ROOT / "python/lowtide/probe/metrics.py").read_text()
    keys = re.findall(r'\badd\w*\("(\w+)"', watcher) + re.findall(r'"memory/(\w+)"', probe)
    assert PYTHON.names_in_table("Key") == set(keys)


@pytest.mark.parametrize("name", signatures_in(PYTHON))
def test_each_parameter_is_explained(name):
    assert_explained(PYTHON, name, (CALLED | MEMBERS)[name])


def test_the_samples_of_the_package_do_what_they_say():
    with pytest.warns(UserWarning, match="validation and training feed 'input' of Linear"):
        names, _ = run_page("reference/python.md")

    assert names["weights"]["weight"].dtype is torch.bfloat16
    assert names["loaded"] == {"model": names["model"], "epoch": 3}
    assert lowtide.load("model-shards.safetensors.index.json").keys() == {"weight", "bias"}
    q, k, v = (names[name] for name in "qkv")
    whole = {"qkv": torch.cat([q, k, v]), "merged": q + k}
    assert_same(lowtide.load("export.safetensors"), whole)
    assert lowtide.sha256(whole).encode() in Path("export.safetensors").read_bytes()

    averages = lowtide.sha256(names["ema"].weights())
    assert lowtide.sha256(lowtide.load("ema.safetensors")) == averages
    assert lowtide.sha256(torch.load("averages.pt")) == averages != lowtide.sha256(names["model"])
    assert names["pipe"].unet is names["unet"]
    assert [image.size for image in names["images"]] == [(8, 8)]
    assert "is good" in program("verify", "model.safetensors").stdout


def test_the_sample_of_checkpoints_resumes_bit_for_bit_in_mid_epoch():
    unbroken, _ = run_page("reference/checkpoints.md")
    assert sorted(os.listdir("run")) == [f"step-{step:09}.pt" for step in (8, 16, 24)]
    os.remove("run/step-000000024.pt")
    resumed, _ = run_page("reference/checkpoints.md")
    assert resumed["step"] == unbroken["step"] == 30
    assert_same(resumed["model"].state_dict(), unbroken["model"].state_dict())


def test_the_samples_of_formats_read_with_other_tools():
    (parts,) = DATA.glob("checkpoint-2/*.parts")
    shutil.copytree(parts, "sharded/step-000000100.parts")
    names, _ = run_page("internals/formats.md")
    assert names["weights"].keys() == names["state"]["model"].keys() == {"weight", "bias"}
    assert torch.load("whole.pt")


def test_formats_has_each_type_of_record():
    schema = (ROOT / "src/monitor/recording/schema.h").read_text()
    types = re.search(r"record_types = .*?;", schema, re.DOTALL)[0]
    assert PAGES["internals/formats.md"].names_in_table("Type") == {*re.findall(r'"(\w+)"', types)}


def test_frameworks_has_each_module_with_its_oldest_release():
    rows = re.findall(r"^\| (`.+`) \| (\d+)\.(\d+) \|", FRAMEWORKS.text, re.MULTILINE)
    documented = {
        module: (int(major), int(minor))
        for modules, major, minor in rows
        for module in re.findall(r"\w+", modules)
    }
    modules = [path.stem for path in Path(integrations.__file__).parent.glob("[a-z]*.py")]
    assert documented == {module: integrations._OLDEST[module] for module in modules}


def test_each_framework_s_sample_is_run_by_that_framework_s_tests():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    headings = {heading for heading, _, _ in FRAMEWORKS.blocks("python", "sh")}
    assert headings == set(re.findall(r'run_sample\("(.+?)"\)', tests))
