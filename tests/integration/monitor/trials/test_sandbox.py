"""What the runs of `lowtide isolate` write never reaches the user's files."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.harness import LOWTIDE, wait_until

HARM = """
    echo trial > best.pt
    echo trial >> log.txt
    echo trial > linked.pt
    echo trial > hard.pt
    echo trial > "$HOME/cached"
    echo trial > "$ELSEWHERE/new"
    chmod 0 log.txt
    rm -r old
    mv weights moved
    mkdir -p new/locked && chmod 0 new/locked
    test ! -e old && test -e moved/last.pt
    cat best.pt data.txt > "$0/seen"
    id -u > "$0/user"
"""


@pytest.fixture
def home(monkeypatch):
    """A folder that another user can reach, which pytest's own is not."""
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="a,b:c ") as folder:
        monkeypatch.setenv("HOME", folder)
        monkeypatch.setenv("ELSEWHERE", f"{folder}/elsewhere")
        monkeypatch.delenv("TMPDIR")
        for name in ("best.pt", "log.txt", "data.txt", "old/1.pt", "weights/last.pt"):
            write(Path(folder, "project", name))
        write(Path(folder, "elsewhere/original.pt"))
        monkeypatch.chdir(f"{folder}/project")
        os.symlink("../elsewhere/original.pt", "linked.pt")
        os.link("../elsewhere/original.pt", "hard.pt")
        shutil.copy(LOWTIDE, f"{folder}/lowtide")
        yield Path(folder)


def write(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("real\n")


def isolate_line(home, script, *flags):
    inputs = ["--vary-env", "MODE", "a", "b"]
    command = ["sh", "-ec", script, "{run_dir}"]
    return [home / "lowtide", "isolate", "-o", "out", *inputs, *flags, "--", *command]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def in_own_namespace(setup):
    """A prefix that runs a command after `setup`, with mounts that only it sees."""
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", f'{setup}; "$@"', "sh"]


def contents(home):
    paths = [path for path in home.rglob("*") if "out" not in path.parts]
    return {path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


def test_a_run_sees_its_own_writes_and_only_run_dir_is_kept(home, user):
    before = contents(home)
    done = run(*isolate_line(home, HARM), **user)
    assert done.returncode == 0, done.stderr
    assert contents(home) == before
    log = Path("out/run-01/output.log").read_text()
    assert Path("out/run-01/run_dir/seen").exists(), log
    assert Path("out/run-01/run_dir/seen").read_text() == "trial\nreal\n"
    assert int(Path("out/run-01/run_dir/user").read_text()) == user.get("user", os.geteuid())
    assert not list(home.rglob(".lowtide-sandbox-*"))


def test_each_run_starts_from_the_real_files(home):
    for number in (1, 2):  # the first fails, so the second command runs it again
        run(*isolate_line(home, 'echo trial >> log.txt; cp log.txt "$0"; false'))
        assert Path(f"out/run-0{number}/run_dir/log.txt").read_text() == "real\ntrial\n"


def test_other_mounts_are_covered_too(home, user):
    setup = "mount -t tmpfs none weights; echo real > weights/last.pt; mount -B data.txt log.txt"
    script = (
        'for f in weights/last.pt best.pt log.txt new; do echo trial > $f || :; done; ls > "$0/ls"'
    )
    check = ["sh", "-ec", '"$@" > /dev/null; cat weights/last.pt best.pt log.txt', "sh"]
    without_privileges = ["unshare", "--map-user=1000", "--map-group=1000"]
    line = [*in_own_namespace(setup), *check, *without_privileges, *isolate_line(home, script)]
    done = run(*line, **user)
    assert done.stdout == "real\n" * 3, done.stderr
    assert "new" in Path("out/run-01/run_dir/ls").read_text().split()
    assert not Path("new").exists()


def test_shared_memory_stays_in_ram_and_is_not_the_real_one(home, user):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.chmod(folder, 0o777)
        write(Path(folder, "best.pt"))
        script = f"""
            stat -f -c %T /dev/shm | cat - {folder}/best.pt > "$0/seen"
            touch {folder}.new; rm {folder}/best.pt
        """
        run(*isolate_line(home, script), **user)
        assert Path("out/run-01/run_dir/seen").read_text() == "tmpfs\nreal\n"
        assert (os.listdir(folder), os.path.exists(f"{folder}.new")) == (["best.pt"], False)


def test_a_local_server_is_still_reached(home):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(home / "socket"))
        server.listen()
        code = "import os, socket; socket.socket(1).connect(os.environ['HOME'] + '/socket')"
        run(*isolate_line(home, f'{sys.executable} -c "{code}"; touch "$0/reached"'))
    assert Path("out/run-01/run_dir/reached").exists()


def test_the_scratch_folder_goes_even_after_a_kill(home, start):
    process = start(*isolate_line(home, 'echo trial > best.pt; touch "$0/ready"; sleep 200'))
    wait_until(Path("out/run-01/run_dir/ready").exists)
    assert list(Path("out").glob(".lowtide-sandbox-*"))
    os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not list(Path("out").glob(".lowtide-sandbox-*")))
    assert Path("best.pt").read_text() == "real\n"


def test_with_no_sandbox_it_refuses_unless_writes_are_allowed(home):
    no_namespaces = ["unshare", "--user"]  # a user with no id there may make no further namespace
    done = run(*no_namespaces, *isolate_line(home, "echo trial > best.pt"))
    assert done.returncode == 2
    assert "{run_dir}" in done.stderr
    assert "--allow-writes" in done.stderr
    assert (Path("best.pt").read_text(), Path("out").exists()) == ("real\n", False)

    done = run(*no_namespaces, *isolate_line(home, "echo trial > best.pt", "--allow-writes"))
    assert (done.returncode, Path("best.pt").read_text()) == (0, "trial\n")
