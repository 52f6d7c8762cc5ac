"""Installs what `make test-release` has built, in each of the ways that users do."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

import pytest
from support.harness import ROOT, unprivileged

pytestmark = pytest.mark.timeout(1800)

VERSION = sysconfig.get_python_version()
TRAINING = """
import torch
model = torch.nn.Linear(4, 4)
for epoch in range(2):
    for batch in torch.utils.data.DataLoader(torch.ones(3, 4)):
        model(batch).sum().backward()
"""
SAVING = """
import sys, lowtide
assert lowtide.__file__.startswith(sys.prefix)
lowtide.save(model, "model.safetensors")
assert torch.equal(lowtide.load("model.safetensors")["weight"], model.weight)
"""


def built(pattern):
    (path,) = (ROOT / "dist").glob(pattern)
    return path


def wheel(version=VERSION):
    return built(f"*-cp{version.replace('.', '')}-*manylinux*.whl")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def new_environment(python=sys.executable, **options):
    """A venv that links to every installed package but lowtide, since torch takes gigabytes."""
    borrowed = Path("borrowed").absolute()
    borrowed.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith(("lowtide", "pip")):
            (borrowed / path.name).symlink_to(path)
    run(python, "-m", "venv", "env", **options)
    Path(f"env/lib/python{VERSION}/site-packages/borrowed.pth").write_text(str(borrowed))
    return Path("env/bin").absolute()


def assert_watches(program, python, code, **options):
    run(program, "run", "--", python, "-c", code, **options)
    report = json.loads(run(program, "report", "--format=json", **options))
    assert (report["steps"], report["phase_counts"]["epoch"]) == (6, 2)
    assert report["peak_bytes"] > 50 * 2**20


def assert_installs_and_works(source, python=sys.executable, **options):
    programs = new_environment(python, **options)
    run(programs / "pip", "install", source, **options)
    assert_watches(programs / "lowtide", programs / "python", TRAINING + SAVING, **options)
    assert "is good" in run(programs / "lowtide", "verify", "model.safetensors", **options)


def test_from_the_wheel():
    assert_installs_and_works(wheel())


def test_from_the_sdist():
    assert_installs_and_works(built("*.tar.gz"))


def test_from_a_git_url():
    assert_installs_and_works(f"git+{ROOT.as_uri()}")


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_python_3_10_needs_no_system_package_and_runs_the_demo(source):
    python = ROOT / "build" / "oldest-python" / "bin" / "python"
    run(python, "-m", "venv", "--system-site-packages", "env")
    source = wheel("3.10") if source == "wheel" else f"git+{ROOT.as_uri()}"
    no_system_headers = "-DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF -DCMAKE_IGNORE_PREFIX_PATH=/usr"
    run("env/bin/pip", "install", source, env=os.environ | {"CMAKE_ARGS": no_system_headers})
    assert_watches("env/bin/lowtide", "env/bin/python", TRAINING + SAVING)
    run("env/bin/lowtide", "run", "--", "env/bin/python", ROOT / "examples" / "leaky_training.py")
    assert "history.append(features.detach())" in run("env/bin/lowtide", "report")


def test_with_pipx_apart_from_the_job():
    places = {f"PIPX_{name}": os.path.abspath(name) for name in ("HOME", "BIN_DIR", "MAN_DIR")}
    run(sys.executable, "-m", "pipx", "install", wheel(), env=os.environ | places)
    apart = "import importlib.util; assert not importlib.util.find_spec('lowtide')"
    assert_watches("BIN_DIR/lowtide", new_environment() / "python", TRAINING + apart)


def test_as_an_ordinary_user(monkeypatch):
    """Root's own Python and temporary folders may be closed to others."""
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chmod(home, 0o777)
        monkeypatch.chdir(home)
        python = ROOT / "build" / "manylinux" / f"python{VERSION}" / "bin" / "python"
        environment = {"HOME": home, "PATH": os.defpath}
        assert_installs_and_works(
            shutil.copy(wheel(), home), python, env=environment, **unprivileged()
        )
        assert Path("model.safetensors").stat().st_uid != 0


def test_the_wheel_runs_on_glibc_2_28():
    assert "manylinux_2_28_x86_64" in wheel().name
    zipfile.ZipFile(wheel()).extractall()
    (program,) = Path().glob("*.data/scripts/lowtide")
    program.chmod(0o755)
    tools = ROOT / "build" / "manylinux"
    glibc = tools / "compiler" / "x86_64-conda-linux-gnu" / "sysroot" / "lib64"
    old = [glibc / "ld-linux-x86-64.so.2", "--library-path", glibc]
    code = "import os, lowtide._core; print(os.confstr('CS_GNU_LIBC_VERSION'))"
    python = tools / f"python{VERSION}" / "bin" / "python"
    assert run(*old, program, "run", "--", *old, python, "-c", code) == "glibc 2.28\n"


def test_the_wheel_s_simulated_gpu_serves_torch():
    zipfile.ZipFile(wheel()).extractall("wheel")
    libraries = sorted(Path("wheel").absolute().glob("*.data/data/lib/lowtide/*.so.1"))
    card = {"LD_PRELOAD": " ".join(map(str, libraries)), "SIMULATED_GPU_MIB": "1024"}
    code = "import torch; print(torch.ones(3).cuda().tolist(), torch.cuda._device_count_nvml())"
    assert run(sys.executable, "-c", code, env=os.environ | card) == "[1.0, 1.0, 1.0] 1\n"


def test_the_wheel_carries_the_licence_and_the_notices():
    with zipfile.ZipFile(wheel()) as archive:
        names = {Path(name).name for name in archive.namelist() if "/licenses/" in name}
    assert {"LICENSE", "THIRD-PARTY-NOTICES"} <= names
