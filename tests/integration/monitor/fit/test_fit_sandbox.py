"""Nothing that a job under `lowtide fit` writes or sends reaches the user's files or services."""

import os
import select
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.harness import BUILD, LOWTIDE

NO_NAMESPACES = ["unshare", "--user"]  # a user with no id there may make no further namespace
PYTHON = shutil.which("python3", path=os.defpath)  # which any user may run
JOB = """
import os, socket, sys

def attempt(name, family, address):
    with socket.socket(family) as client:
        print(name, "closed" if client.connect_ex(address) else "reached")

with open("best.pt", "w") as file:
    file.write("nonsense")
attempt("tcp", socket.AF_INET, ("127.0.0.1", int(sys.argv[1])))
attempt("abstract", socket.AF_UNIX, "\\0" + sys.argv[2])
for path in sys.argv[2:]:
    attempt(os.path.basename(path), socket.AF_UNIX, path)
with socket.create_server(("127.0.0.1", 0)) as own:  # torchrun's ranks meet like this
    attempt("own", socket.AF_INET, (socket.getfqdn(), own.getsockname()[1]))
"""
OFFLINE = ["tcp closed", "abstract closed", "on-disk closed", "in-ram closed", "own reached"]

pytestmark = pytest.mark.skipif(PYTHON is None, reason="needs the system's python3")


@pytest.fixture
def home(monkeypatch):
    """A folder that another user can reach, which pytest's own is not."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        monkeypatch.setenv("HOME", folder)
        monkeypatch.delenv("TMPDIR")
        monkeypatch.chdir(folder)
        Path("best.pt").write_text("real")
        Path("job.py").write_text(JOB)
        shutil.copy(LOWTIDE, "lowtide")
        shutil.copytree(BUILD / "simulated_gpu", "simulated_gpu")
        yield Path(folder)


@pytest.fixture
def servers(home):
    """Stand-ins for a tracker: on loopback, at an abstract name, and at two paths."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as in_ram:
        os.chmod(in_ram, 0o755)
        paths = [f"{home}/on-disk", f"{in_ram}/in-ram"]
        listening = [socket.create_server(("127.0.0.1", 0))] + [
            socket.create_server(name, family=socket.AF_UNIX) for name in ("\0" + paths[0], *paths)
        ]
        for path in paths:
            os.chmod(path, 0o777)
        yield listening
        for server in listening:
            server.close()


def fit(servers, *flags, prefix=(), **options):
    tcp, _, *at_paths = (server.getsockname() for server in servers)
    command = [PYTHON, "job.py", str(tcp[1]), *at_paths]
    line = [*prefix, "./lowtide", "fit", "--gpu", "24G", "-o", "out", *flags, "--", *command]
    return subprocess.run(line, capture_output=True, text=True, **options)


def attempts():
    lines = Path("out/run-01/output.log").read_text().splitlines()
    return [line for line in lines if line.endswith((" closed", " reached"))]


def reached(servers):
    return select.select(servers, [], [], 0)[0]


def test_the_job_reaches_no_file_and_no_service_but_its_own(servers, user):
    done = fit(servers, **user)
    assert attempts() == OFFLINE, done.stderr
    assert (reached(servers), Path("best.pt").read_text()) == ([], "real")


def test_allowing_writes_leaves_the_network_closed(servers, user):
    done = fit(servers, "--allow-writes", **user)
    assert attempts() == OFFLINE, done.stderr
    assert (reached(servers), Path("best.pt").read_text()) == ([], "nonsense")


def test_ranks_meet_although_the_hosts_name_does_not_resolve(servers):
    renamed = ["unshare", "--map-root-user", "--uts", "sh", "-ec", 'hostname a.invalid; "$@"', "sh"]
    done = fit(servers, prefix=renamed)
    assert attempts() == OFFLINE, done.stderr


def test_a_kernel_that_allows_only_mount_namespaces_is_refused(servers):
    limit = 'echo 0 > /proc/sys/user/max_net_namespaces; "$@"'  # of this new user namespace only
    done = fit(servers, prefix=["unshare", "--map-root-user", "sh", "-ec", limit, "sh"])
    assert done.returncode == 2
    assert "network namespace" in done.stderr
    assert "--allow-writes" in done.stderr
    assert (reached(servers), Path("out").exists()) == ([], False)


def test_with_no_sandbox_it_refuses_unless_writes_are_allowed(servers):
    done = fit(servers, prefix=NO_NAMESPACES)
    assert done.returncode == 2
    assert "--allow-writes" in done.stderr
    assert (Path("best.pt").read_text(), Path("out").exists()) == ("real", False)
    assert reached(servers) == []

    fit(servers, "--allow-writes", prefix=NO_NAMESPACES)
    assert (Path("best.pt").read_text(), reached(servers)) == ("nonsense", servers)
