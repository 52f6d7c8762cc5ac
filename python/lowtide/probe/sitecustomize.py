"""Starts the probe, then gives way to the environment's own sitecustomize.

Every Python that the job starts runs this file, so it keeps to syntax that all of them can parse.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
try:
    if sys.version_info >= (3, 9):  # noqa: UP036
        __import__("_lowtide_probe").start()
except Exception:
    pass  # the watcher notices a process that stays silent
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

# If there is no other, this raises the ImportError that `site` expects.
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
