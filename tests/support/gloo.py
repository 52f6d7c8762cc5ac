"""Ends a rank without tearing down its interpreter, which gloo's threads may abort."""

import atexit
import os
import sys


def exit_rank():
    atexit._run_exitfuncs()  # the probe sends its last counts from here
    sys.stdout.flush()
    os._exit(0)
