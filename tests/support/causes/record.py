"""Saves a recording of each scenario that has none. Delete a recording to have it made anew."""

import contextlib
import gzip
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from support.causes.scenarios import SCENARIOS
from support.gpu import Card
from support.harness import ROOT


def anonymised(recording, folder):
    """The recording's text without this machine's paths, name and cgroup."""
    places = {sys.prefix: "/venv", sys.base_prefix: "/usr", ROOT: "/lowtide", folder: "/job"}
    for path, replacement in places.items():
        recording = recording.replace(f"{path}/", f"{replacement}/")
    records = [json.loads(line) for line in recording.splitlines()]
    records[0]["system"] = {"host": "example"}
    kept = (record for record in records if record["type"] != "lookout")
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in kept)


def main():
    for scenario in SCENARIOS:
        if scenario.saved_recording.exists():
            continue
        print(scenario, flush=True)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            run = scenario.run(Path("run"), partial(Card, ledger=Path(folder, "ledger")))
            scenario.check(run.report)
            text = anonymised(run.recording.read_text(), folder)
        scenario.saved_recording.write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
