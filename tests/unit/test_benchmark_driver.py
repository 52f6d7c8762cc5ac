"""benchmarks/run.py, with stand-ins for its sections."""

import importlib
import re
import sys
import time

import pytest
from support.harness import ROOT


def works():
    return "| a table |"


def raises():
    raise KeyError


def hangs():
    time.sleep(600)


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("run")


def test_the_page_has_a_place_for_each_section_and_no_other(driver):
    places = re.findall(r"<!-- (\w+) -->.*?<!-- /\1 -->", driver.PAGE.read_text(), re.DOTALL)
    assert sorted(places) == sorted([*driver.SECTIONS, "machine"])


def test_a_failing_section_costs_no_other_result(driver, monkeypatch, tmp_path):
    def page(**texts):
        return "".join(f"prose\n<!-- {n} -->\n\n{t}\n\n<!-- /{n} -->\n" for n, t in texts.items())

    sections = {"raises": __name__, "works": __name__}
    path = tmp_path / "page.md"
    path.write_text(page(raises="old", works="old", machine="old"))
    for name, value in {"ALONE": sections, "SECTIONS": sections, "IN_PAIRS": {}}.items():
        monkeypatch.setattr(driver, name, value)
    monkeypatch.setattr(driver, "PAGE", path)
    monkeypatch.setattr(sys, "argv", ["run.py", "--write"])

    with pytest.raises(SystemExit, match=r"failed: raises$"):
        driver.main()

    assert path.read_text().startswith(page(raises=driver.FAILED, works="| a table |"))
    assert "Measured on" in path.read_text()


def test_a_section_that_hangs_is_ended(driver, monkeypatch):
    monkeypatch.setattr(driver, "SECTIONS", {"hangs": __name__})
    monkeypatch.setattr(driver, "SECTION_TIMEOUT", 0)
    assert [markdown for _, markdown, _ in driver.run(["hangs"], 1)] == [driver.FAILED]
