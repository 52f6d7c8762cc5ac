"""Measures the integrations beside each framework's stock way. It needs 3 GiB of memory."""

import json
from collections import defaultdict

from measuring import output_of, run_parts
from support.harness import job as test_job


def memory() -> None:
    """The least and the most MiB of three runs."""
    extras = defaultdict(list)
    for _ in range(3):
        for line in output_of(*test_job("frameworks/framework_footprint"), "1024").splitlines():
            row = json.loads(line)
            extras[row["scenario"], row["way"], row["written"]].append(row["extra"])
    for (scenario, way, written), mib in extras.items():
        print(f"{scenario:22} {way:8} {written:5} MiB of files: {min(mib):.0f} to {max(mib):.0f}")


if __name__ == "__main__":
    run_parts(__doc__, [memory])
