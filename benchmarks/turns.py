"""Long-lived jobs that take turns, so that many rounds cost one import of torch."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Iterator

from measuring import JOBS

SERVER = [*JOBS, "take_turns"]


@contextlib.contextmanager
def taking_turns(command: list[str], **variables: str) -> Iterator[Callable[[str], float]]:
    """Starts SERVER under some tool, and yields a function that runs one of its works.

    Between turns the job and the tool are stopped, so that neither slows another job's turn.
    """
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | {"text": True}
    with subprocess.Popen(command, env=os.environ | variables, process_group=0, **pipes) as job:

        def turn(work: str) -> float:
            os.killpg(job.pid, signal.SIGCONT)
            print(work, file=job.stdin, flush=True)
            if not (answer := job.stdout.readline()):
                raise RuntimeError(f"{command} ended during `{work}`:\n{job.stderr.read()}")
            os.killpg(job.pid, signal.SIGSTOP)
            return float(answer)

        try:
            yield turn
        finally:
            os.killpg(job.pid, signal.SIGCONT)
            job.communicate()
