"""Runs `lowtide isolate`, and reads its JSON."""

import json

from support.harness import lowtide


def result_of(words):
    done = lowtide(*words)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def verdicts(result):
    """The final verdict on each variant, in the order in which the variants first ran."""
    return {"+".join(run["restored"]): run["result"] for run in result["runs"]}
