"""Runs `lowtide isolate`, and reads its JSON."""

import json

from support.harness import lowtide


def result_of(words):
    done = lowtide(*words)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def calls(result):
    """The last word on each variant, in the order they were first run."""
    return {"+".join(run["restored"]): run["result"] for run in result["runs"]}
