"""After torchrun restarts a job of several nodes, the ranks find each other in its old store."""

import json
from pathlib import Path

from support.harness import LOWTIDE, free_port, job, torchrun


def test_ranks_save_stop_and_are_rescued_together_though_one_node_counts_the_restart(start):
    endpoint = f"--rdzv-endpoint=127.0.0.1:{free_port()}"
    options = ["--nnodes=2", "--max-restarts=1", "--rdzv-backend=c10d", "--local-addr=127.0.0.1"]
    command = torchrun(job("checkpoint/restarted_nodes"), *options, endpoint)
    nodes = [
        start(LOWTIDE, "run", "-o", folder, "--fix", "--rescue", "--", *command) for folder in "ab"
    ]
    errors = [node.communicate()[1] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], "".join(errors)

    first, second = (json.loads(Path(f"seen-{rank}.json").read_text()) for rank in (0, 1))
    [step] = second["rescued"]
    together = {"stops": False, "hidden": True, "rescued": [step]}
    assert first == {"restarts": 0, "resumed": 0, **together}
    assert second == {"restarts": 1, "resumed": 1, **together}
    assert [Path(f"checkpoint-1/rank-{rank}").read_text() for rank in (0, 1)] == ["new", "new"]
