"""Finds the lowtide program that was installed with this package."""

import os
import shutil
from importlib import metadata

from lowtide._errors import Error


def find_program() -> str:
    """A notebook's PATH is its server's, and often lacks the kernel's own environment."""
    files = metadata.files("lowtide") or []
    folders = [os.path.dirname(file.locate()) for file in files if file.stem == "lowtide"]
    program = shutil.which("lowtide", path=os.pathsep.join([*folders, *os.get_exec_path()]))
    if program is None:
        raise Error("the lowtide program is missing; install the lowtide package again")
    return program
