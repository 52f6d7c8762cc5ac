"""The census names the holder wherever it is, and leaves no trace in the job."""

import os
import signal
import textwrap
from pathlib import Path

import pytest
from support.harness import LOWTIDE, MiB, job, problems, python, report_of, wait_until


def leak(setup, keep, epochs=16):
    """A job with no torch, which runs `keep` on a new `block` of 12 MiB in each epoch."""
    loop = f"""
def main():
    kept = []
    for epoch in range({epochs}):
        with lowtide.phase("epoch"):
            block = b"x" * (12 << 20)
            {keep}
            del block
main()
"""
    return python("import lowtide\n" + textwrap.dedent(setup) + loop)


HOLDERS = {
    "__main__.main.<locals>.kept": ("", "kept.append(block)"),
    "__main__.cache": ("cache = {}", "cache[f'image_{epoch}'] = block"),
    "__main__.history['loss']": (
        "history = {'loss': [], 'lr': []}",
        "history['loss'].append(block)",
    ),
    "__main__.Log.lines": ("class Log: lines = []", "Log().lines.append(block)"),
    "__main__.trainer.callbacks[1].seen": (
        """
        class Callback:
            __slots__ = ("seen",)
        class Trainer: pass
        trainer = Trainer()
        trainer.callbacks = [Callback(), Callback()]
        trainer.callbacks[1].seen = set()
        """,
        "trainer.callbacks[1].seen.add(block + bytes(epoch))",
    ),
    "__main__.log.<closure>.seen": (
        "log = (lambda seen: lambda item: seen.append(item))([])",
        "log(block)",
    ),
    "__main__.log.__defaults__": ("def log(item, seen=[]): seen.append(item)", "log(block)"),
    "__main__.load": (
        "import functools\nload = functools.lru_cache(None)(lambda key: b'x' * (12 << 20))",
        "load(epoch)",
    ),
    "__main__.state.last": (
        """
        class Link:
            def __init__(self, before, data): self.before, self.data = before, data
        class State: last = None
        state = State()
        """,
        "state.last = Link(state.last, block)",
    ),
    "__main__.rows": (
        "rows = []",
        "rows.extend({'text': 'x' * 900 + str(n)} for n in range(10_000))",
    ),
    "__main__.views": (
        "import numpy\nviews = []",
        "views.append(numpy.ones(12 << 17)[:1])",
    ),
    "__main__.storages": (
        "import torch\nstorages = []",
        "storages.append(torch.ones(3 << 20).untyped_storage())",
    ),
    "__main__.images": (
        "from PIL import Image\nimages = []",
        "images.append(Image.new('RGB', (2048, 1536), 'red'))",
    ),
    "__main__.collect.<locals>.pending": (
        """
        import queue, threading
        inbox = queue.Queue()
        def collect():
            pending = []
            while True:
                pending.append(inbox.get())
                inbox.task_done()
        threading.Thread(target=collect, daemon=True).start()
        """,
        "inbox.put(block); inbox.join()",
    ),
    "logging.root.handlers[0].buffer": (
        "import logging.handlers\nlogging.root.addHandler(logging.handlers.BufferingHandler(99))",
        "logging.warning('', block)",
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_the_holder_is_named(watch, holder):
    [finding] = problems(watch(*leak(*HOLDERS[holder])).report)
    assert (finding["cause"], finding["holder"]) == ("retained-objects", holder)
    assert finding["bytes_per_epoch"] == pytest.approx(12 * MiB, rel=0.25)


def test_a_large_holder_that_does_not_grow_is_not_blamed(watch):
    setup = "data = [b'x' * 5000 + bytes(n % 9) for n in range(60_000)]"
    [finding] = problems(watch(*leak(setup, "kept.append(block)")).report)
    assert finding["holder"] == "__main__.main.<locals>.kept"


def test_the_census_runs_none_of_the_job_s_code(watch):
    setup = """
        import os
        def trap(*_): os._exit(9)
        class Meta(type):
            __getattribute__ = __hash__ = __eq__ = __repr__ = __subclasscheck__ = trap
            __name__ = __module__ = __mro__ = property(trap)
        hooks = "getattribute getattr len iter getitem sizeof bool eq hash repr reversed".split()
        traps = {f"__{name}__": trap for name in hooks}
        traps.update(__class__=property(trap), items=trap, values=trap, shape=property(trap))
        trapped = [Meta("Trapped", (base,), traps)() for base in (object, list, dict, set)]
        object.__setattr__(trapped[0], "inner", trapped[1])
        dict.update(trapped[2], dict.fromkeys(range(2000), trapped[0]))
        set.update(trapped[3], range(2000))
        list.extend(trapped[1], [trapped[2]] * 2000)
        import ctypes
        malloc = ctypes.CDLL(None).calloc
    """
    run = watch(*leak(setup, "list.append(trapped[1], block); malloc(400, 1)", epochs=12))
    assert len(run.records("census")) > 2
    assert "census failed" not in run.stderr


def test_the_census_collects_nothing_and_keeps_nothing_alive(watch):
    code = """
        import gc, weakref, lowtide
        class Cycle:
            def __init__(self): self.me, self.data = self, b"x" * (12 << 20)
        class Plain: pass
        def main():
            garbage = []
            for _ in range(16):
                local = Plain()
                gone = weakref.ref(local)
                with lowtide.phase("epoch"):
                    garbage.append(weakref.ref(Cycle()))
                del local
                assert gone() is None
            assert all(ref() for ref in garbage)
        def with_a_snapshot():
            config = vars()
            later = 1
            main()
            assert config == {}
        gc.collect()
        gc.set_threshold(20_000)  # a deep census allocates many times this
        with_a_snapshot()
        assert gc.isenabled()
    """
    run = watch(*python(code))
    [finding] = problems(run.report)
    assert finding["cause"] == "uncollected-cycles"
    assert "instances of Cycle" in " ".join(finding["evidence"])


def test_a_deep_census_leaves_no_garbage_and_spares_a_tuple_that_a_thread_is_building(watch):
    setup = """
        import ctypes, gc, threading
        libc, done, built = ctypes.CDLL(None), threading.Event(), []
        libc.malloc.restype = ctypes.c_void_p
        def parts():
            yield []
            done.wait()
            yield []
        def build():
            while not done.is_set():
                built.append(tuple(parts()))
        class Watch:
            def __del__(self): print("freed")
        thread = threading.Thread(target=build)
        thread.start()
        watched = Watch()
        gc.disable()
        def leak(epoch):
            global watched
            ctypes.memset(libc.malloc(12 << 20), 1, 12 << 20)
            if epoch == 15:
                done.set(), thread.join()
                watched = None
                print(built)
    """
    run = watch(*leak(setup, "leak(epoch)"))
    assert any(census.get("deep") for census in run.records("census"))
    assert run.stdout == "freed\n[([], [])]\n"
    assert [finding["cause"] for finding in problems(run.report)] == ["native-growth"]


def test_what_garbage_merely_refers_to_is_not_garbage(watch):
    setup = """
        import gc, logging
        gc.disable()
        logging.root.kept = []
        class Cycle:
            def __init__(self): self.me, self.kept = self, logging.root.kept
    """
    [finding] = problems(watch(*leak(setup, "Cycle().kept.append(block)")).report)
    assert (finding["cause"], finding["holder"]) == ("retained-objects", "logging.root.kept")


def test_a_storage_in_garbage_counts_unless_a_tensor_keeps_it(watch):
    setup = """
        import gc, torch
        gc.disable()
        weights = torch.ones(50 << 20)
        def save(*tensors):
            cycle = [tensor.untyped_storage() for tensor in tensors]
            cycle.append(cycle)
    """
    [finding] = problems(watch(*leak(setup, "save(weights, torch.ones(3 << 20))")).report)
    assert finding["cause"] == "uncollected-cycles"
    assert finding["bytes_per_epoch"] == pytest.approx(12 * MiB, rel=0.25)


def test_the_census_gives_up_on_a_heap_that_is_too_large(watch):
    setup = """
        class Link:
            def __init__(self, before): self.before = before
        chain = None
        for _ in range(400_000):
            chain = Link(chain)
    """
    run = watch(*leak(setup, "kept.append(block)"))
    assert all(census["cut_short"] for census in run.records("census"))
    assert problems(run.report)[0]["holder"] == "__main__.main.<locals>.kept"


def test_a_killed_job_has_its_holder_and_was_warned_once(start):
    command = leak("import time", "kept.append(block); time.sleep(0.1)", epochs=60)
    with open("errors", "w") as errors:
        process = start(LOWTIDE, "run", "-o", "run", "--limit", "2G", "--", *command, stderr=errors)
        wait_until(lambda: "warning" in Path("errors").read_text())
        wait_until(lambda: report_of("run")["phase_counts"]["epoch"] >= 40)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()

    [warning] = [line for line in Path("errors").read_text().splitlines() if "warning" in line]
    assert "would reach the 2.00 GiB limit in about" in warning
    assert "The list `kept` in `main`" in warning
    report = report_of("run")
    assert report["outcome"] == "lost"
    assert problems(report)[0]["holder"] == "__main__.main.<locals>.kept"


def test_a_cache_that_fills_is_not_extrapolated(watch):
    run = watch(*leak("", "kept.append(block); del kept[12:]", epochs=60))
    [finding] = run.report["findings"]
    assert (finding["severity"], finding["seconds_to_limit"]) == ("note", None)
    assert finding["holder"] == "__main__.main.<locals>.kept"


def test_a_secret_in_a_key_is_masked(watch):
    key = "hf_" + "Ab1" * 11
    setup = "import os\nsessions = {os.environ['KEY']: []}"
    command = leak(setup, "sessions[os.environ['KEY']].append(block)")
    run = watch(*command, env=os.environ | {"KEY": key})
    assert problems(run.report)[0]["holder"].startswith("__main__.sessions[")
    assert key not in run.recording.read_text()


def test_a_census_in_a_forked_worker_dirties_few_pages(watch):
    run = watch(*job("monitor/mixed", "worker_beside_a_large_list"))
    assert [census for census in run.records("census") if census["role"] == "worker"]
    assert 0 < int(run.stdout) < 12 * MiB
