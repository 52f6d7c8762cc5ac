"""Starts the probe, then imports the environment's own sitecustomize, which this file shadows.

Every Python that the job starts runs this file, so it uses only syntax that any version can parse.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
try:
    if sys.version_info >= (3, 9):  # noqa: UP036
        __import__("_lowtide_probe").start()
except Exception:
    pass  # the watcher reports a Python process that sends no messages
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

# If the environment has no sitecustomize, this raises the ImportError that `site` expects.
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
