"""Measures the figures of docs/benchmarks.md, and prints its tables."""

import argparse
import contextlib
import datetime
import importlib
import importlib.metadata
import multiprocessing
import multiprocessing.connection
import os
import platform
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import measuring
import psutil
from support.harness import ROOT, GiB

PAGE = ROOT / "docs" / "benchmarks.md"
PACKAGES = "lowtide torch transformers diffusers accelerate lightning safetensors memray psutil"
SECTION_TIMEOUT = 900  # seconds
FAILED = "The last measurement failed."

# A section is a function that returns Markdown. Here is the module of each.
# These measure time, or depend on it, and so have the machine to themselves.
ALONE = {
    "accuracy": "watching",
    "watcher": "watching",
    "week": "watching",
    "overhead": "overhead",
    "gpu_account": "gpu_account",
    "rescue": "rescue",
    "fit_speed": "fitting",
    "save_time": "checkpoints",
    "resume_time": "checkpoints",
    "ema_time": "averaging",
}
# These count bytes or right answers, and run two at a time. The longest come first.
IN_PAIRS = {
    "causes": "causes",
    "public_reports": "public_reports",
    "fit_accuracy": "fitting",
    "save_memory": "memory",
    "gpu_causes": "causes",
    "frameworks": "memory",
    "validation": "memory",
    "ranks": "memory",
    "fix": "fixing",
    "many_tensors": "memory",
    "kills": "checkpoints",
}
SECTIONS = ALONE | IN_PAIRS


def measure(name: str, folder: Path) -> None:
    os.chdir(folder)
    markdown = getattr(importlib.import_module(SECTIONS[name]), name)()
    (folder / "result.md").write_text(markdown)


class Section:
    """Runs in a process and a folder of its own, so that its failure costs no other result."""

    def __init__(self, name: str) -> None:
        self.name, self.started = name, time.monotonic()
        # Not a TemporaryDirectory, which any fork would remove when it runs its exit handlers.
        self.folder = Path(tempfile.mkdtemp(dir=measuring.SCRATCH))
        arguments = name, self.folder
        self.process = multiprocessing.get_context("fork").Process(target=measure, args=arguments)
        self.process.start()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def is_over(self) -> bool:
        return not self.process.is_alive() or self.seconds > SECTION_TIMEOUT

    def finish(self) -> str:
        if self.process.is_alive():
            root = psutil.Process(self.process.pid)
            for process in [root, *root.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.join()
        markdown = (self.folder / "result.md").read_text() if self.process.exitcode == 0 else FAILED
        shutil.rmtree(self.folder, ignore_errors=True)
        return markdown


def run(names: list[str], at_once: int) -> Iterator[tuple[str, str, float]]:
    """Yields each section's name, Markdown and seconds as it ends."""
    waiting, running = list(names), []
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                running.append(Section(waiting.pop(0)))
            multiprocessing.connection.wait([s.process.sentinel for s in running], timeout=1)
            for section in [section for section in running if section.is_over()]:
                running.remove(section)
                yield section.name, section.finish(), section.seconds
    finally:
        for section in running:
            section.finish()


def machine(minutes: float) -> str:
    models = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES.split():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{package} {importlib.metadata.version(package)}")
    return (
        f"Measured on {datetime.date.today()} in {minutes:.0f} minutes, on Linux with "
        f"{len(os.sched_getaffinity(0))} cores ({models[0] if models else platform.machine()}) "
        f"and {psutil.virtual_memory().total / GiB:.0f} GiB.\n{', '.join(versions)}."
    )


def write_to_page(name: str, markdown: str) -> None:
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, rest = PAGE.read_text().split(start)
    _, after = rest.split(end)
    PAGE.write_text(f"{before}{start}\n\n{markdown}\n\n{end}{after}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"all, or some of: {', '.join(SECTIONS)}")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="also put the tables in the page")
    mode.add_argument("--smoke", action="store_true", help="try the code at a tiny scale")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"no section is called {unknown[0]}; choose from {', '.join(SECTIONS)}")
    return options


def main() -> None:
    options = parse_options()
    measuring.is_smoke_test = options.smoke
    started, failed = time.monotonic(), []
    for group, at_once in ((ALONE, 1), (IN_PAIRS, 2)):
        names = [name for name in group if name in (options.sections or SECTIONS)]
        for name, markdown, seconds in run(names, at_once):
            print(f"## {name} ({seconds / 60:.1f} minutes)\n\n{markdown}\n", flush=True)
            if markdown == FAILED:
                failed.append(name)
            if options.write:
                write_to_page(name, markdown)
    print(description := machine((time.monotonic() - started) / 60))
    if options.write and not options.sections:
        write_to_page("machine", description)
    if failed:
        sys.exit(f"These sections failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
