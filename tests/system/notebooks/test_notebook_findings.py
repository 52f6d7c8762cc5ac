"""What `lowtide.report()` finds in a real ipykernel."""

import re
from pathlib import Path

import pytest
from support.harness import MiB, problems
from support.manual.pages import PAGES
from support.manual.samples import assert_quotes

WATCH = "import lowtide\nlowtide.watch();"
BLOCK = """
    class Block:
        def __init__(self, mib):
            self.data = b"x" * (mib << 20)
"""


def only_problem(report):
    [finding] = problems(report)
    return finding


def test_a_leak_is_named_by_its_cell_though_the_model_came_first(kernel):
    kernel.run("""
        import time, torch
        model = torch.nn.Linear(64, 1)
        loader = torch.utils.data.DataLoader(torch.randn(64, 64), batch_size=8)
        history = []
    """)
    kernel.run("def keep(features):\n    history.append(features * 2)  # an earlier version")
    step = kernel.run("""
        %cd -q .

        def keep(features):
            token = "hf_abcdefghijklmnopqrstuvwxyzABCDEFGH"
            history.append(features.detach())
    """)
    kernel.run(WATCH)
    kernel.run("""
        %%time
        for epoch in range(10):
            for batch in loader:
                model(batch).sum().backward()
                keep(torch.ones(1 << 20))
                time.sleep(0.04)
    """)
    report = kernel.report()
    finding = only_problem(report)
    assert (finding["cause"], finding["holder"]) == ("retained-objects", "__main__.history")
    assert finding["location"] == f"Cell In[{step}]:5"
    assert finding["source"] == "history.append(features.detach())"
    assert finding["bytes_per_epoch"] == pytest.approx(32 * MiB, rel=0.15)
    assert (report["outcome"], report["steps"], report["phase_counts"]["epoch"]) == (
        "running",
        80,
        10,
    )
    assert "hf_abc" not in kernel.value("(lowtide.watch() / 'recording.jsonl').read_text()")


def test_ordinary_work_with_pauses_and_mistakes_has_no_problem(kernel):
    kernel.run(WATCH)
    kernel.run("import time, torch")
    for name in "abcd":
        kernel.run(f"{name} = torch.ones(16 << 20); time.sleep(1.2)\n{name}")
    kernel.run(
        "model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(6)))\nmodel"
    )
    kernel.run("loader = torch.utils.data.DataLoader(torch.ones(4, 2048), batch_size=2)")
    for name in "efghi":
        kernel.run(f"{name} = torch.ones(12 << 20)")
        kernel.run("for batch in loader:\n    model(batch).sum().backward()")
    kernel.run("modle(a)", raises="NameError")
    report = kernel.report()
    assert (problems(report), report["ending"]) == ([], None)
    listed = {item["holder"]: item for item in report["inventory"]}
    assert listed["b"]["bytes"] == pytest.approx(64 * MiB, rel=0.01)
    assert listed["b"]["location"] == "Cell In[4]:1"
    assert "Out" not in listed  # the variables hold all that it does


def test_a_finished_cell_that_only_gathers_gets_a_note_and_no_forecast(kernel):
    kernel.run(WATCH)
    kernel.run("import time\nresults = []")
    cell = kernel.run("""
        for _ in range(80):
            results.append(b"x" * (4 << 20))
            time.sleep(0.08)
    """)
    kernel.run("time.sleep(1)")
    [finding] = kernel.report()["findings"]
    assert (finding["holder"], finding["location"]) == ("__main__.results", f"Cell In[{cell}]:2")
    assert (finding["severity"], finding["seconds_to_limit"]) == ("note", None)


def test_outputs_are_found_by_each_of_their_names_until_the_remedy(kernel):
    kernel.run(BLOCK)
    kernel.run("Block(40)")
    kernel.run(WATCH)
    largest = kernel.run("size = 150\nBlock(\n    size\n)")
    finding = only_problem(kernel.report())
    assert (finding["holder"], finding["location"]) == ("Out", f"Cell In[{largest}]:2")
    assert finding["bytes"] == pytest.approx(190 * MiB, rel=0.01)
    remedy = re.findall("`(.+?)`", finding["remedy"])[:2]

    kernel.run("Out.clear()")
    assert only_problem(kernel.report())["holder"] == "_"

    kernel.run("\n".join([*remedy, "import gc"]))
    assert kernel.report()["findings"] == []
    assert kernel.value("sum(type(x) is Block for x in gc.get_objects())") == 0

    again = kernel.run("Block(100)")
    assert only_problem(kernel.report())["location"] == f"Cell In[{again}]:1"


def test_the_last_traceback_is_found_until_the_remedy(kernel):
    kernel.run(BLOCK + "    shared = Block(100)")
    kernel.run(WATCH)
    cell = kernel.run("""
        def load(given):
            own = Block(120)
            raise ValueError("no such column")
    """)
    kernel.run("load(shared)", raises="ValueError")
    finding = only_problem(kernel.report())
    assert (finding["holder"], finding["location"]) == ("sys.last_traceback", f"Cell In[{cell}]:3")
    assert finding["bytes"] == pytest.approx(120 * MiB, rel=0.01)
    assert "`1 / 0`" in finding["remedy"]

    kernel.run("1 / 0", raises="ZeroDivisionError")
    kernel.run("import gc; gc.collect();")
    assert kernel.report()["findings"] == []
    assert kernel.value("sum(type(x) is Block for x in gc.get_objects())") == 1


def test_a_refused_allocation_is_explained_though_the_kernel_lives(kernel):
    kernel.run(WATCH)
    Path("load.py").write_text("rows = 1 << 46\ntable = bytearray(rows)")
    kernel.start("%run load.py")  # which may swallow the error
    kernel.client.get_shell_msg(timeout=60)
    assert only_problem(kernel.report())["location"].endswith("load.py:2")

    cell = kernel.run("rows = 1 << 46\ntable = bytearray(rows)", raises="MemoryError")
    kernel.run("tabel", raises="NameError")
    report = kernel.report()
    assert only_problem(report)["location"] == f"Cell In[{cell}]:2"
    assert (report["outcome"], report["ending"]["fatal"]) == ("running", False)
    assert "A cell ran out of" in kernel.text()


def test_a_failed_step_keeps_the_gpu_full(start_kernel, card):
    kernel = start_kernel(card(1024).env)
    cell = kernel.run("""
        import gc, torch
        layers = [part for _ in range(12) for part in (torch.nn.Linear(512, 512), torch.nn.GELU())]
        model = torch.nn.Sequential(*layers).cuda()

        def train(rows):
            for _ in range(3):
                loss = model(torch.ones(rows, 512, device="cuda")).sum()
                loss.backward()
    """)
    kernel.run(WATCH)
    kernel.run("train(30_000)", raises="OutOfMemoryError")
    report = kernel.report()
    cause, kept = report["findings"]
    assert (cause["cause"], cause["severity"]) == ("activations", "problem")
    assert cause["location"] == kept["location"] == f"Cell In[{cell}]:7"
    assert (kept["holder"], kept["device"]) == ("sys.last_traceback", "cuda:0")
    allocated = kernel.value("torch.cuda.memory_allocated()")
    assert kept["bytes"] == pytest.approx(allocated, rel=0.06)
    assert "A cell ran out of GPU memory" in kernel.text()

    kernel.run("train(8_000)", raises="OutOfMemoryError")  # which would fit an empty card
    cause = kernel.report()["findings"][0]
    assert (cause["cause"], cause["holder"]) == ("retained-objects", "sys.last_traceback")

    kernel.run("1 / 0", raises="ZeroDivisionError")
    kernel.run("gc.collect()\ntrain(8_000)")
    report = kernel.report()
    assert (problems(report), report["ending"]) == ([], None)

    cell = kernel.run("table = torch.ones(1 << 28, device='cuda')", raises="OutOfMemoryError")
    assert kernel.report()["findings"][0]["location"] == f"Cell In[{cell}]:1"
    assert "One line asks for 1.00 GiB" in kernel.text()


def test_the_guide(kernel):
    shown = ""
    for _, _, code in PAGES["guides/notebooks.md"].blocks("python"):
        kernel.run(code)
        shown += "".join(output.get("data", {}).get("text/plain", "") for output in kernel.outputs)
    assert_quotes("guides/notebooks.md", shown)
