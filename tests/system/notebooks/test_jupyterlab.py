"""The report in JupyterLab, in a real browser."""

import json
import os
import shutil
import sys
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright
from support.harness import wait_until

WAIT = {"timeout": 60_000}
CELLS = [
    "import lowtide, os\nlowtide.watch()",
    "class Table:\n    def __init__(self):\n        self.rows = b'x' * (200 << 20)\n\nTable()",
    "lowtide.report()",
    "os.kill(os.getpid(), 9)",
    "import lowtide\nlowtide.report()",
]


@pytest.fixture
def lab(start):
    """The notebook's address. The server's settings are all in the test's folder."""
    cells = [nbformat.v4.new_code_cell(code) for code in CELLS]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), "train.ipynb")
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    names = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | dict.fromkeys(names, os.path.abspath("home"))
    with open("server.log", "w") as log:
        command = (sys.executable, "-m", "jupyterlab", *options)
        server = start(*command, env=environment, stdout=log, stderr=log)
    wait_until(lambda: [*Path("home").glob("jpserver-*-open.html")], seconds=120)
    info = json.loads(next(Path("home").glob("jpserver-*.json")).read_text())
    yield f"{info['url']}lab/tree/train.ipynb?token={info['token']}"
    server.terminate()  # which ends its kernels too
    server.wait()


def test_the_report_shows_in_its_cell_before_and_after_a_death(lab):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium-headless-shell")
        )
        page = browser.new_page(viewport={"width": 1300, "height": 2400})
        page.goto(lab)
        cells = page.locator(".jp-CodeCell")

        def run(index):
            cells.nth(index).locator(".cm-content").click()
            page.keyboard.press("Control+Enter")

        def report_in(index):
            return cells.nth(index).frame_locator("iframe").locator("body")

        expect(page.locator(".jp-StatusBar-TextItem", has_text="| Idle")).to_be_visible(**WAIT)
        for index in range(3):
            run(index)
        expect(report_in(2)).to_contain_text("Cell In[2]:5", **WAIT)
        expect(report_in(2).locator("svg, canvas").first).to_be_visible()

        run(3)
        page.locator(".jp-Dialog button.jp-mod-accept").click(**WAIT)  # "The kernel ... has died"
        run(4)
        expect(report_in(4)).to_contain_text("The notebook's kernel", **WAIT)
