"""Checks on the reports of the jobs in jobs/peaks, where a comment marks the line to blame."""

from pathlib import Path

from support.harness import problems


def only_problem(report, cause, name):
    """The one problem of the job `name`, which must have `cause` and the marked line."""
    found = problems(report)
    assert [finding["cause"] for finding in found] == [cause], report["findings"]
    file, _, number = found[0]["location"].rpartition(":")
    line = Path(file).read_text().splitlines()[int(number) - 1]
    assert name in line.partition("# culprit of")[2].split(), line
    return found[0]
