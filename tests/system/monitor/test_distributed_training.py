"""Watching DDP training, on one node and on two that share a folder."""

from pathlib import Path

import pytest
from support.harness import (
    LOWTIDE,
    MiB,
    job,
    lowtide,
    problems,
    report_of,
    torchrun,
    two_launchers,
)


def singled_out(report):
    return [rank["rank"] for rank in report["ranks"] if rank["difference"]]


def run_nodes(start, commands, flags=((), ())):
    nodes = [
        start(LOWTIDE, "run", "-o", "run", *own_flags, "--", *command)
        for command, own_flags in zip(commands, flags, strict=True)
    ]
    outputs = [node.communicate() for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], "".join(err for _, err in outputs)
    return outputs


@pytest.mark.parametrize(
    ("flags", "cause"), [([], "retained-objects"), (["--no-probe"], "unexplained-growth")]
)
def test_a_leak_on_rank_one_alone_is_named_so(watch, flags, cause):
    run = watch(*torchrun(job("monitor/ranked", "epochs", 1)), flags=flags)
    [finding] = problems(run.report)
    assert (finding["cause"], finding["rank"]) == (cause, 1)
    assert "only rank 1 grows" in finding["summary"]
    first, second = run.report["ranks"]
    assert (first["worker_count"], second["worker_count"]) == (1, 2)
    assert second["trainer_bytes"] - first["trainer_bytes"] > 200 * MiB
    assert singled_out(run.report) == [1]
    roles = [
        (process["rank"], process["role"])
        for process in run.report["processes"]
        if process["role"] != "other"
    ]
    assert sorted(roles) == [(0, "trainer"), (0, "worker"), (1, "trainer"), *[(1, "worker")] * 2]
    for form in ("text", "markdown", "html"):
        assert "Rank 1 holds" in lowtide("report", run.folder, "--format", form).stdout


def test_a_leak_on_every_rank_singles_out_none_and_epochs_count_once(watch):
    run = watch(*torchrun(job("monitor/ranked", "epochs", 0, 1)))
    [finding] = problems(run.report)
    assert (finding["holder"], finding["rank"]) == ("__main__.kept", None)
    assert singled_out(run.report) == []
    assert run.counts() == (12, 0, 12, 0)


def test_one_report_covers_two_nodes(start):
    outputs = run_nodes(start, two_launchers(job("monitor/ranked", "epochs", 1)))
    assert all("`lowtide report run` covers them all" in stderr for _, stderr in outputs)
    report = report_of("run")
    assert [node["shown"] for node in report["nodes"]] == [False, True]
    assert report["peak_bytes"] == report["nodes"][1]["peak_bytes"]
    assert [(rank["rank"], rank["node"]) for rank in report["ranks"]] == [(0, 0), (1, 1)]
    assert (report["phase_counts"]["epoch"], report["phase_counts"]["save"]) == (12, 12)
    [finding] = problems(report)
    assert (finding["holder"], finding["rank"], finding["node"]) == ("__main__.kept", 1, 1)
    assert singled_out(report) == [1]
    for form in ("text", "markdown", "html"):
        result = lowtide("report", "run", "--format", form, "--check")
        assert (result.returncode, "on rank 1 of node 1" in result.stdout) == (1, True)
    healthy = Path("run", report["nodes"][0]["recording"])
    assert problems(report_of(healthy)) == []
    assert len(list(Path("run").rglob("report.html"))) == 2


def test_both_nodes_stop_on_one_step_and_restart_when_one_is_short_of_memory(start):
    commands = two_launchers(job("monitor/ranked", "resumable", 10**6))
    outputs = run_nodes(start, commands, [["--restart=1"], ["--restart=1", "--limit=1100M"]])
    (_, stopped, _, done), other = (stdout.split() for stdout, _ in outputs)
    assert other == ["stop", stopped, "done", done]
    assert int(done) == int(stopped) + 5
    assert [node["attempt_count"] for node in report_of("run")["nodes"]] == [2, 2]


def test_ranks_that_inherit_their_node_s_rank_stay_apart(watch, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    run = watch(*job("monitor/loops", "two_ranks"))
    assert run.counts() == (3, 0, 3, 0)
    assert [rank["rank"] for rank in run.report["ranks"]] == [0, 1]
