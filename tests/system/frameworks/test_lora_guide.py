"""The samples of the guide to LoRA run, and save nothing of the base."""

import shutil
from pathlib import Path

import lowtide
from support.manual.pages import PAGES
from support.manual.samples import assert_quotes, run_page
from support.tensors import assert_same

PAGE = "guides/lora.md"


def test_the_guide_to_lora():
    names, output = run_page(PAGE)
    assert_quotes(PAGE, output)
    model, adapter = names["model"], names["adapter"]
    earlier, last = sorted(Path("run").glob("*.pt"))
    saved = lowtide.load(last)
    assert saved["adapter"].keys() == saved["ema"]["shadow"].keys() == adapter.keys()
    assert all("lora_" in name for name in adapter)
    assert_same(model.state_dict(), names["ema"].weights())  # the export, loaded again

    # A second start goes on from the middle, and ends where the first did.
    Path("again/run").mkdir(parents=True)
    shutil.copy(earlier, "again/run")
    _, (_, _, training), *_ = PAGES[PAGE].blocks("python")
    again = {}
    exec(training.replace('"run"', '"again/run"'), again)
    assert again["done"] == 5
    assert_same({name: w.detach() for name, w in again["adapter"].items()}, saved["adapter"])
