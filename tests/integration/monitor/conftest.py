"""Fixtures that the sandbox's tests share."""

import os

import pytest
from support.harness import unprivileged


@pytest.fixture(params=["as-is", "unprivileged"])
def user(request, home):
    """The options that run a command as this user, or as one with no privileges who owns `home`."""
    options = unprivileged() if request.param == "unprivileged" else {}
    if options:
        for path in [home, *home.rglob("*")]:
            os.chown(path, options["user"], options["group"], follow_symlinks=False)
    return options
