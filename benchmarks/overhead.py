"""How much slower a job runs under lowtide, and under its peers."""

import contextlib
import statistics
import sys
from functools import partial

from measuring import (
    JOBS,
    added_microseconds,
    interleaved,
    mean_seconds,
    ratio,
    table,
    with_interval,
)
from support.harness import LOWTIDE
from turns import SERVER, taking_turns

BARE, WATCHED = "nothing", "`lowtide run`"
MEMRAY = [sys.executable, "-m", "memray", "run", "--quiet", "--follow-fork", "-fo", "memray.bin"]
COMMANDS = {
    BARE: SERVER,
    WATCHED: [LOWTIDE, "run", "--", *SERVER],
    "`lowtide run --fix`": [LOWTIDE, "run", "--fix", "--", *SERVER],
    "a psutil loop": [*JOBS, "psutil_loop", *SERVER],
    "memray": [*MEMRAY, *SERVER[1:]],
}


def seconds_of_an_epoch(command: list[str]) -> float:
    """In a new process, since the chance layout of its heap decides a third of its page faults."""
    with taking_turns(command) as turn:
        turn("epoch")  # imports torch, and warms up
        return statistics.mean(turn("epoch") for _ in range(4))


def overhead() -> str:
    runs = {name: partial(seconds_of_an_epoch, command) for name, command in COMMANDS.items()}
    epochs = interleaved(10, runs)

    with contextlib.ExitStack() as stack:
        jobs = {name: stack.enter_context(taking_turns(COMMANDS[name])) for name in (BARE, WATCHED)}
        for turn in jobs.values():
            turn("tiny_steps 1000")  # imports torch, and warms up

        calls = []
        for length in (1000, 10):
            work = f"tiny_steps {length}"
            times = interleaved(8, {name: partial(jobs[name], work) for name in (BARE, WATCHED)})
            bare = statistics.mean(times[BARE]) * 1e6
            label = f"A step of {bare:.0f} µs, {length:,} to an epoch"
            calls.append([label, added_microseconds(times[WATCHED], times[BARE])])
        # The figures are kept for a while, so only some calls after short steps ask the watcher.
        labels = {ms: f"`lowtide.metrics()`, after steps of {ms} ms" for ms in (10, 300)}
        measures = {label: partial(jobs[WATCHED], f"metrics {ms}") for ms, label in labels.items()}
        for label, seconds in interleaved(5, measures).items():
            calls.append([label, with_interval([each * 1e6 for each in seconds], 0)])

    rows = [[name, mean_seconds(own), ratio(own, epochs[BARE])] for name, own in epochs.items()]
    wall_time = table(["An epoch under", "Seconds", "Ratio"], rows)
    return wall_time + "\n\n" + table(["Each", "Microseconds added"], calls)
