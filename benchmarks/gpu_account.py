"""What the account of the GPU's memory costs: in each step, and when the card runs out."""

import contextlib
import tempfile
from functools import partial
from pathlib import Path

from measuring import JOBS, SCRATCH, added_microseconds, interleaved, table
from support import gpu
from support.harness import LOWTIDE, Run
from turns import SERVER, taking_turns


def card(mib: int) -> gpu.Card:
    return gpu.Card(mib, ledger=Path(f"ledger-{mib}").absolute(), real=gpu.USE_REAL)


def cost_of_a_step() -> str:
    with contextlib.ExitStack() as stack:
        turns = {}
        for name, prefix in {"bare": [], "watched": [LOWTIDE, "run", "--"]}.items():
            job = stack.enter_context(taking_turns([*prefix, *SERVER], **card(2048).variables))
            turns[name] = partial(job, "gpu_steps")
            turns[name]()  # imports torch, and warms up
        times = interleaved(8, turns)
    return added_microseconds(times["watched"], times["bare"])


def seconds_at_a_failure() -> float:
    run = Run(Path("failure"), [*JOBS, "out_of_gpu_memory"], env=card(24 * 1024).env)
    [account] = [account for account in run.records("gpu_account") if account["moment"] == "oom"]
    return account["seconds"]


def gpu_account() -> str:
    rows = [
        ["Processor time added to a step of 50 ms, in microseconds", cost_of_a_step()],
        ["Seconds to explain why a Llama 7B ran out of 24 GiB", f"{seconds_at_a_failure():.2f}"],
    ]
    return table([f"On a {'real' if gpu.USE_REAL else 'simulated'} GPU", "Cost"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder, contextlib.chdir(folder):
        print(gpu_account())
