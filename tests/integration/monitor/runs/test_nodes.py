"""Several watchers that share one run folder, as the nodes of a job do."""

import json
import shutil
import subprocess
from pathlib import Path

from support.harness import (
    LOWTIDE,
    lowtide,
    python,
    report_of,
    wait_until,
)

WAITS_FOR_INPUT = python("print('ready', flush=True); input()")


def test_watchers_that_start_at_once_do_not_collide(start):
    command = [LOWTIDE, "run", "-o", "run", "--", *WAITS_FOR_INPUT]
    nodes = [start(*command, stdin=subprocess.PIPE) for _ in range(8)]
    assert [node.stdout.readline() for node in nodes] == ["ready\n"] * 8
    wait_until(lambda: len(report_of("run")["nodes"]) == 8)
    assert {node["outcome"] for node in report_of("run")["nodes"]} == {"running"}
    for node in nodes:
        node.communicate("\n")
    assert [node["exit_code"] for node in report_of("run")["nodes"]] == [0] * 8
    assert "already holds a run" in lowtide("run", "-o", "run", "--", "true").stderr


def test_a_run_on_another_host_is_joined_where_locks_are_not_shared(watch):
    header, *rest, end = watch("sleep", "0.3").recording.read_text().splitlines()
    assert json.loads(end)["type"] == "end"
    for name, host, code in (("here", None, 125), ("there", "another", 0)):
        fields = json.loads(header)
        fields["system"]["host"] = host or fields["system"]["host"]
        Path(name).mkdir()
        Path(name, "recording.jsonl").write_text("\n".join([json.dumps(fields), *rest, ""]))
        assert lowtide("run", "-o", name, "--", "true").returncode == code
    assert sorted(node["outcome"] for node in report_of("there")["nodes"]) == ["exited", "running"]


def test_a_damaged_node_is_named_and_the_others_are_reported(watch):
    folder = watch("true").folder
    for name in ("node-b", "node-c"):
        (folder / name).mkdir()
        shutil.copy(folder / "recording.jsonl", folder / name)
    (folder / "node-b/recording.jsonl").write_text("<html>\n")
    report = report_of(folder)
    assert len(report["nodes"]) == 2
    assert any("left out" in notice and "node-b" in notice for notice in report["notices"])


def test_no_node_restarts_once_another_has_ended_for_good(start):
    code = """
        import lowtide, torch
        torch.ones(1, requires_grad=True).sum().backward()
        print("ready", flush=True)
        input()
        lowtide.stop()
    """
    node = start(
        LOWTIDE, "run", "-o", "run", "--restart=1", "--", *python(code), stdin=subprocess.PIPE
    )
    node.stdout.readline()
    assert lowtide("run", "-o", "run", "--", "false").returncode == 1
    assert "another node's job has ended for good" in node.communicate("\n")[1]
    assert node.returncode == 75


def test_runs_that_are_only_named_like_nodes_stay_apart():
    for name in ("node-classifier", "node-embedding"):
        lowtide("run", "-o", f"runs/{name}", "--", "true")
    assert len(report_of("runs")["nodes"]) == 1
