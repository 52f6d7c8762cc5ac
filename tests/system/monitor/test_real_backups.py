"""`--fix` lets a backup pass a real kernel's limit, in an emulated machine that has torch."""

from pathlib import Path

import pytest
from support.harness import JOBS, LOWTIDE, MiB
from support.vm import Machine, installed

pytestmark = pytest.mark.timeout(2400)

# The job's Python has no lowtide package, so torch's own writer does the saving.
PACKAGES = ("torch", "torchgen", "nvidia", "typing_extensions")
LIBRARY = Path(LOWTIDE).parents[1] / "lib" / "lowtide" / "liblowtide_fix.so"
FILES = {"/job.py": JOBS / "fixes" / "guest_backup.py", "/lib/lowtide/liblowtide_fix.so": LIBRARY}
SCRIPT = """
    limit unused max
    python /job.py export buffer | sed 's/^/plain: /'
    lowtide run --fix -o /tmp/run -- python /job.py export buffer full_disk | sed 's/^/fixed: /'
"""


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder, packages = tmp_path_factory.mktemp("backups"), installed(*PACKAGES)
    machine = Machine(
        folder, memory=1536 * MiB, files=FILES, python=True, packages=packages, disk=1024 * MiB
    )
    try:
        return machine.boot(SCRIPT, seconds=2200)
    finally:
        machine.remove_disks()


@pytest.mark.parametrize("case", ["export", "buffer"])
def test_a_backup_that_the_kernel_kills_finishes_with_the_flag(console, case):
    assert f"plain: {case} ended with -9" in console, console
    assert f"fixed: {case} ended with 0" in console, console


def test_copies_leave_the_disk_when_the_checkpoint_needs_their_room(console):
    assert "fixed: full_disk ended with 0" in console, console
