"""Two ranks, each under its own torchrun. Rank 1 fails once, so only its node counts the restart.

Each rank writes what it has seen after the restart to seen-RANK.json.
"""

import json
import os
import shutil
import signal
import time
import warnings
from pathlib import Path

import lowtide
import torch
import torch.distributed as dist
from lowtide._distributed import arrival_check
from lowtide._stop_agreement import agree_to_stop
from lowtide.integrations._hidden_folder import HiddenFolder
from support.gloo import exit_rank
from support.harness import wait_until

RANK = int(os.environ["RANK"])
PATIENCE = 120
agent_store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))


def save_folder(text):
    """As --fix does for a Trainer. True if this rank has written in the hidden folder."""
    with HiddenFolder(Path("checkpoint-1").absolute(), None, PATIENCE) as folder:
        was_hidden = folder.path != folder.target
        (folder.path / f"rank-{RANK}").write_text(text)
        folder.commit()
    return was_hidden


def before_the_restart():
    """Leaves keys that would mislead the next attempt, if it took them for its own."""
    save_folder("old")
    agree_to_stop(True)
    if RANK == 0:
        arrival_check.WAIT_SECONDS = 0
        lowtide.Checkpoints("steps").save(1, {"rank": RANK})
        shutil.rmtree("steps")  # so that the next attempt can make the same call
        for key in agent_store.list_keys():
            if "lowtide" not in key:  # gloo itself would connect to the dead ranks' addresses
                agent_store.delete_key(key)
        Path("failed").touch()
        time.sleep(PATIENCE)  # until torchrun ends this rank
    wait_until(Path("failed").exists, PATIENCE)
    os._exit(1)


def step_of_the_rescue():
    """Only rank 1 gets SIGTERM. The rescue passes the signal on to each rank that it has saved."""
    halted_at = []
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    steps = 0
    signal.signal(signal.SIGTERM, lambda *_: halted_at.append(steps))
    for batch in torch.utils.data.DataLoader(torch.ones(10, 2)):
        model(batch).sum().backward()
        optimizer.step()
        steps += 1
        if (RANK, steps) == (1, 3):
            os.kill(os.getpid(), signal.SIGTERM)
    return halted_at


def after_the_restart():
    seen = {"restarts": int(os.environ["TORCHELASTIC_RESTART_COUNT"])}
    arrival_check.WAIT_SECONDS = PATIENCE
    if RANK == 0:  # rank 1 comes first, and finds that the dead rank 0 had given up on this save
        wait_until(lambda: any("latecomers" in key for key in agent_store.list_keys()), PATIENCE)
    checkpoints, state = lowtide.Checkpoints("steps"), {"rank": None}
    checkpoints.save(1, {"rank": RANK})
    checkpoints.resume(state)
    seen |= {"resumed": state["rank"], "stops": agree_to_stop(False), "hidden": save_folder("new")}
    Path(f"seen-{RANK}.json").write_text(json.dumps(seen | {"rescued": step_of_the_rescue()}))
    dist.barrier()
    exit_rank()


warnings.simplefilter("ignore")
is_restarted = Path("failed").exists()
dist.init_process_group("gloo")
dist.barrier()
if is_restarted:
    after_the_restart()
else:
    before_the_restart()
