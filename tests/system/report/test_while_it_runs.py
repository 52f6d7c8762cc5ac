"""The guide's samples with the real TensorBoard, and the live figures of a job on a GPU."""

import json
import subprocess

import pytest
from support.harness import LOWTIDE, MiB, python, report_of
from support.manual.samples import assert_quotes, run_page
from support.terminal import Terminal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

GUIDE = "guides/while-it-runs.md"


def test_the_guide_shows_what_is_printed_and_tensorboard_reads_the_figures(start, tmp_path):
    follow = f"until ls lowtide-runs/*/*.jsonl; do sleep 0.1; done >/dev/null 2>&1; {LOWTIDE} live"
    screen = Terminal(start, "sh", "-c", follow)
    _, output = run_page(GUIDE)
    assert screen.wait() == 0
    assert_quotes(GUIDE, output + screen.written.replace("\x1b[J", ""))

    [events] = (tmp_path / "runs").iterdir()
    logged = EventAccumulator(str(events)).Reload()
    ram = logged.Scalars("memory/ram_bytes")
    assert [point.step for point in ram] == list(range(1, 101))
    assert ram[-1].value - ram[0].value > 300 * MiB
    assert ram[-1].value == pytest.approx(report_of()["peak_bytes"], rel=0.1)
    assert logged.Scalars("memory/ram_seconds_to_limit")[-1].value > 0
    assert logged.Scalars("memory/problems")[-1].value >= 1


@pytest.mark.simulated
def test_on_a_gpu_both_show_torch_s_figures_and_metrics_disturbs_nothing(start, card):
    code = """
        import json, lowtide, time, torch
        from support.gpu import counting

        model = torch.nn.Linear(1024, 1024).cuda()
        with lowtide.phase("epoch"):
            model(torch.ones(8, 1024, device="cuda")).sum().backward()
        with lowtide.phase("validation"):
            torch.empty(600 << 20, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
        lowtide.metrics()
        held = torch.empty(100 << 20, dtype=torch.uint8, device="cuda")
        time.sleep(0.3)
        with counting() as asked:
            figures = lowtide.metrics()
        assert asked.waits == 0
        assert figures["memory/gpu_allocated_bytes"] == torch.cuda.memory_allocated()
        assert figures["memory/gpu_reserved_bytes"] == torch.cuda.memory_reserved()

        torch._dynamo.config.error_on_recompile = True
        step = torch.compile(lambda x: (x + 1, lowtide.metrics()), fullgraph=True, backend="eager")
        for module in ("colorsys", "wave"):
            assert step(torch.ones(2))[1] == {}
            __import__(module)
            time.sleep(0.3)
            assert lowtide.metrics()
        print(json.dumps(figures), flush=True)
        input()
    """
    command = ["run", "-o", "run", "--", *python(code)]
    watcher = start(LOWTIDE, *command, env=card(4096).env, stdin=subprocess.PIPE)
    printed = watcher.stdout.readline()
    assert printed, watcher.stderr.read()
    peak = json.loads(printed)["memory/gpu_peak_reserved_bytes"] / MiB
    assert 600 < peak < 700

    screen = Terminal(start, LOWTIDE, "live", "run")
    screen.wait_for(r"GPU \[#+\.+\] \d+ MiB of 4.00 GiB\n.*Peak in +RAM +GPU\n")
    screen.wait_for(rf"epoch +\d+ MiB +\d\d\.\d MiB\n.*validation +\d+ MiB +{peak:.0f} MiB\n")
    watcher.communicate("\n")
    assert (watcher.returncode, screen.wait()) == (0, 0)
