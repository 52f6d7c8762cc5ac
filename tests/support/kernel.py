"""A real ipykernel, driven as Jupyter drives it. It needs no other file of the tests."""

import json
import os
import textwrap

from jupyter_client import KernelManager

SECONDS = 240  # for a cell, on a busy or an emulated machine


class Kernel:
    def __init__(self, env=None):
        self.manager = KernelManager(shutdown_wait_time=SECONDS)
        home = {"IPYTHONDIR": os.path.abspath("ipython"), "OMP_NUM_THREADS": "1"}
        self.manager.start_kernel(env={**(env or os.environ), **home})
        self._connect()

    def _connect(self):
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=SECONDS)

    def run(self, code, *, raises=None):
        """Runs a cell, and returns its number. `outputs` then has what the cell showed."""
        self.outputs = []
        reply = self.client.execute_interactive(
            textwrap.dedent(code).strip("\n"),
            timeout=SECONDS,
            output_hook=lambda message: self.outputs.append(message["content"]),
        )["content"]
        assert reply.get("ename") == raises, "\n".join(reply.get("traceback", [code]))
        return reply["execution_count"]

    def value(self, expression):
        """Through JSON. It leaves no output in `Out`."""
        self.run(f"import json; print(json.dumps({expression}))")
        printed = (output["text"] for output in self.outputs if output.get("name") == "stdout")
        return json.loads("".join(printed))

    def report(self):
        return self.value("__import__('lowtide').report().json")

    def text(self):
        return " ".join(self.value("str(__import__('lowtide').report())").split())

    def start(self, code):
        self.client.execute(textwrap.dedent(code).strip("\n"))

    def restart(self, *, now):
        """With `now`, as Jupyter does for a kernel that has died or hangs."""
        self.client.stop_channels()
        self.manager.restart_kernel(now=now)
        self._connect()

    def close(self, *, now=True):
        self.client.stop_channels()
        if self.manager.has_kernel:
            self.manager.shutdown_kernel(now=now)
