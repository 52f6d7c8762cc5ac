"""A small emulated machine with Debian's cloud kernel, for real limits and real OOM kills.

    machine = Machine(folder, memory=256 * MiB, python=True, files={"/job.py": "print(1)"})
    console = machine.boot("limit job 64M; within job lowtide run -o run -- python /job.py")
    report_of(machine.disk / "run")

The script runs in busybox's shell, as root, in /disk, which outlasts a boot. There is no network.
The guest runs 250 million instructions in each of its seconds, however busy the host is.
"""

import contextlib
import functools
import importlib.util
import marshal
import os
import re
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path

from support.harness import LOWTIDE, ROOT, MiB

CUT_THE_POWER = "cut the power"

# The last five only save time.
_KERNEL_OPTIONS = (
    "console=ttyS0 loglevel=1 panic=-1 no_timer_check mitigations=off "
    "cryptomgr.notests init_on_alloc=0 nokaslr initcall_blacklist=tracer_init_tracefs"
)

_INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin
mkdir -p /proc /sys /dev /tmp /disk
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mkdir /dev/shm
mount -t tmpfs shm /dev/shm
chmod 1777 /tmp
hostname guest
until [ -b /dev/nvme0n1 ]; do sleep 0.1; done
mount -t ext4 /dev/nvme0n1 /disk
if [ "$packages" = 1 ]; then
  until [ -b /dev/nvme0n2 ]; do sleep 0.1; done
  mkdir /packages
  mount -t ext4 -o ro /dev/nvme0n2 /packages
  export PYTHONPATH=/packages/library:/packages/library/lib-dynload:/packages/site
fi
cd /disk

if [ "$cgroups" = 1 ]; then
  mount -t cgroup -o memory memory /sys/fs/cgroup
else
  mount -t cgroup2 cgroup /sys/fs/cgroup
fi

# limit GROUP SIZE: makes a cgroup, whose parent must exist. SIZE may be "max".
limit() {{
  local group=/sys/fs/cgroup/$1
  mkdir -p $group
  if [ "$cgroups" = 1 ]; then
    echo $2 > $group/memory.limit_in_bytes
  else
    echo +memory > $group/../cgroup.subtree_control
    echo $2 > $group/memory.max
  fi
}}
# within GROUP COMMAND...
within() {{ sh -c 'echo $$ > /sys/fs/cgroup/$0/cgroup.procs && exec "$@"' "$@"; }}
cut_the_power() {{ echo "{CUT_THE_POWER}"; sleep 600; }}

( . /script )
cd /
sync
echo "the script has ended"
poweroff -f
"""

_NOT_IN_THE_GUEST = re.compile(
    r"site-packages|dist-packages|test|idlelib|tkinter|turtle|lib2to3|ensurepip|pydoc|distutils"
    r"|unittest|xml|asyncio|email|http|sqlite|curses|venv|wsgiref|config-"
)
_EXTENSIONS = re.compile(
    r"(_(bisect|blake2|contextvars|ctypes|datetime|heapq|json|multiprocessing|opcode|pickle"
    r"|posixshmem|posixsubprocess|queue|random|sha\d+|md5|socket|struct)"
    r"|array|binascii|fcntl|math|mmap|resource|select|zlib)\."
)


def _tool(name, package):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    assert path, f"install {name}: apt-get install {package}"
    return path


def _output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}: {result.stderr}"
    return result.stdout


def _unpack(package, folder):
    _output("apt-get", "download", package, cwd=folder)
    _output("dpkg-deb", "-x", next(Path(folder).glob(f"{package}_*.deb")), folder)


def _keep_of_packages(name, packages, patterns):
    """Unpacked under build/, so that this machine gets no second kernel, and no server."""
    cached = ROOT / "build" / "vm" / name
    if not cached.exists():
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
            for package in packages():
                _unpack(package, folder)
            (kept := Path(folder, "kept")).mkdir()
            for path in [path for pattern in patterns for path in Path(folder).glob(pattern)]:
                path.rename(kept / path.name)
            with contextlib.suppress(OSError):  # another test has been faster
                kept.rename(cached)
    return cached


@functools.cache
def _kernel():
    """A folder with the kernel, and the modules of the network file systems."""

    def packages():
        depends = _output("apt-cache", "depends", "linux-image-cloud-amd64")
        return [re.search(r"Depends: (linux-\S+)", depends)[1]]

    folders = ["crypto", "lib/crypto", "net/sunrpc", "net/dns_resolver", "fs/nfs*", "fs/lockd"]
    folders += ["fs/smb/c*", "fs/fscache", "fs/netfs", "fs/nls"]
    modules = [f"lib/modules/*/kernel/{folder}/**/*.ko" for folder in folders]
    return _keep_of_packages("kernel", packages, ["boot/vmlinuz-*", *modules])


def file_servers():
    """The `files` that a guest needs to serve and mount NFS and SMB. It must run `depmod`."""
    patterns = ["usr/sbin/exportfs", "usr/sbin/rpc.mountd", "usr/sbin/smbd"]
    tools = _keep_of_packages("servers", lambda: ["nfs-kernel-server", "samba"], patterns)
    release = next(_kernel().glob("vmlinuz-*")).name.removeprefix("vmlinuz-")
    files = {f"/lib/modules/{release}/{path.name}": path for path in _kernel().glob("*.ko")}
    files |= {f"/bin/{path.name}": path for path in tools.iterdir()}
    return files | libraries_of(*tools.iterdir())


def libraries_of(*programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return {path: Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}


@functools.cache
def _python():
    """This Python with most of its standard library, compiled, and lowtide's pure-Python files."""
    program = Path(sys.executable).resolve()
    library = Path(sysconfig.get_path("stdlib"))
    files = {str(program): program, "/bin/python": f'#!/bin/sh\nexec {program} "$@"\n'}
    for folder, folders, names in os.walk(library):
        folders[:] = [name for name in folders if not _NOT_IN_THE_GUEST.match(name)]
        for path in (Path(folder, name) for name in names if not _NOT_IN_THE_GUEST.match(name)):
            if path.suffix == ".py":
                code = compile(path.read_bytes(), path, "exec")
                files[f"{path}c"] = importlib.util.MAGIC_NUMBER + bytes(12) + marshal.dumps(code)
    extensions = [path for path in library.glob("lib-dynload/*") if _EXTENSIONS.match(path.name)]
    files |= {str(path): path for path in extensions} | libraries_of(program, *extensions)
    package = ROOT / "python"
    return files | {
        str(library / path.relative_to(package)): path for path in package.rglob("*.py")
    }


def _link_or_copy(source, target):
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copy2(source, target)


def _write_packages(image, paths):
    """A disk with the whole standard library, and `paths` beside it as if they were installed.
    Returns the system's libraries that those need."""
    library = Path(sysconfig.get_path("stdlib"))
    unused = shutil.ignore_patterns("*-packages", "test", "tests", "include", "config-*", "*.a")
    with tempfile.TemporaryDirectory(dir=image.parent) as folder:
        root = Path(folder)
        (root / "site").mkdir()
        for source, target in [(library, "library"), *((p, f"site/{p.name}") for p in paths)]:
            if source.is_dir():
                options = {"ignore": unused, "copy_function": _link_or_copy, "dirs_exist_ok": True}
                shutil.copytree(source, root / target, **options)
            else:
                _link_or_copy(source, root / target)
        size = sum(path.stat().st_size + 8192 for path in root.rglob("*")) * 11 // 10
        options = ("-q", "-t", "ext4", "-O", "^has_journal", "-b", "4096", "-d", root)
        _output(_tool("mke2fs", "e2fsprogs"), *options, image, f"{size // MiB + 64}M")
        needed = libraries_of(*root.rglob("*.so"))
    return {name: path for name, path in needed.items() if not name.startswith(folder)}


def installed(*names):
    """The folders or files of the top-level modules of those names."""
    specs = [importlib.util.find_spec(name) for name in names]
    places = [spec.submodule_search_locations or [spec.origin] for spec in specs if spec]
    return [Path(path) for paths in places for path in paths]


def _write_initramfs(path, files):
    """In cpio's "newc" format."""
    folders = {str(parent) for name in files for parent in Path(os.path.normpath(name)).parents}
    entries = [(name, stat.S_IFDIR, b"") for name in sorted(folders - {"/"})]
    entries += [(os.path.normpath(name), stat.S_IFREG, data) for name, data in files.items()]
    with path.open("wb") as archive:
        for number, (name, kind, data) in enumerate([*entries, ("TRAILER!!!", 0, b"")], 1):
            if not isinstance(data, bytes):
                data = data.read_bytes() if isinstance(data, Path) else data.encode()
            label = name.lstrip("/").encode() + b"\0"
            fields = (number, kind | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(label), 0)
            for part in (b"070701" + b"%08x" * len(fields) % fields + label, data):
                archive.write(part + bytes(-len(part) % 4))


class Machine:
    """`files` maps paths in the guest to text, bytes or a Path here. They take the guest's memory,
    but no cgroup's. With `python`, the guest has a `python` that has no torch. `packages`, from
    `installed`, gives it more, on a large second disk: call `remove_disks` afterwards."""

    def __init__(
        self, folder, *, memory=256 * MiB, files=None, python=False, packages=(), disk=512 * MiB
    ):
        self.disk = folder / "disk"  # a copy of /disk, as the last boot left it
        self._folder = folder
        self._memory = memory
        self._image = folder / "disk.img"
        busybox = _tool("busybox", "busybox-static")
        self._files = {"/init": _INIT, "/bin/busybox": Path(busybox), "/bin/lowtide": Path(LOWTIDE)}
        self._files |= (
            libraries_of(LOWTIDE, busybox) | (_python() if python else {}) | (files or {})
        )
        folder.mkdir(parents=True, exist_ok=True)
        size = f"{disk // MiB}M"
        _output(_tool("mke2fs", "e2fsprogs"), "-q", "-t", "ext4", "-b", "4096", self._image, size)
        self._packages = folder / "packages.img" if packages else None
        if packages:
            self._files |= _write_packages(self._packages, packages)

    def remove_disks(self):
        for image in self._folder.glob("*.img"):
            image.unlink()

    def boot(self, script, *, cgroups=2, seconds=800):
        """Runs the script to its end or to `cut_the_power`, and returns what it printed."""
        initramfs = self._folder / "initramfs"
        _write_initramfs(initramfs, self._files | {"/script": script})
        drive = f"file={self._image},format=raw,if=none,id=disk,cache=unsafe"
        processor = "qemu64"
        disks = ["-drive", drive, "-device", "nvme,serial=disk", "-device", "nvme-ns,drive=disk"]
        if self._packages:
            processor = "Nehalem"  # the oldest that NumPy runs on
            drive = f"file={self._packages},format=raw,if=none,id=packages,readonly=on"
            disks += ["-drive", drive, "-device", "nvme-ns,drive=packages"]
        command = [
            _tool("qemu-system-x86_64", "qemu-system-x86"),
            *("-accel", "tcg", "-cpu", processor, "-m", f"{self._memory // MiB}M"),
            *("-icount", "shift=2"),  # the guest's clock counts instructions, however busy we are
            *("-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-kernel", next(_kernel().glob("vmlinuz-*")), "-initrd", initramfs),
            *("-append", f"{_KERNEL_OPTIONS} cgroups={cgroups} packages={bool(self._packages):d}"),
            *disks,
        ]
        console = self._run(command, seconds)
        initramfs.unlink()
        assert CUT_THE_POWER in console or "the script has ended" in console, console
        self._copy_disk()
        return console

    def _run(self, command, seconds):
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        lines = []
        with subprocess.Popen(command, text=True, errors="replace", **streams) as qemu:
            deadline = threading.Timer(seconds, qemu.kill)
            deadline.start()
            try:
                for line in qemu.stdout:
                    lines.append(line)
                    if CUT_THE_POWER in line:
                        break
            finally:
                deadline.cancel()
                qemu.kill()
        return "".join(lines)

    def _copy_disk(self):
        replay = [_tool("e2fsck", "e2fsprogs"), "-y", "-E", "journal_only", self._image]
        subprocess.run(replay, capture_output=True)
        shutil.rmtree(self.disk, ignore_errors=True)
        self.disk.mkdir()
        _output(_tool("debugfs", "e2fsprogs"), "-R", "rdump / .", self._image, cwd=self.disk)
