"""Redraws docs/report.png from a real run of examples/leaky_training.py: `make picture`."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parent.parent
WIDTH = 900


def photograph(report: Path, picture: Path) -> None:
    """The page from its answer to the lanes of its chart, with the line's path as from the root."""
    browser = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page(
            viewport={"width": WIDTH, "height": 2000}, device_scale_factor=1.5
        )
        page.goto(report.as_uri())
        page.locator("#answer .place span").evaluate(
            "(line, root) => line.textContent = line.textContent.replace(root, '')",
            f"{ROOT.resolve()}{os.sep}",
        )
        answer, lane = (
            page.locator(name).last.bounding_box() for name in ("#answer", "#chart .lane")
        )
        top, bottom = answer["y"] - 10, lane["y"] + lane["height"] + 8
        clip = {"x": 0, "y": top, "width": WIDTH, "height": bottom - top}
        page.screenshot(path=picture, clip=clip)


def main() -> None:
    lowtide = os.environ.get("LOWTIDE_PROGRAM", "lowtide")
    with tempfile.TemporaryDirectory() as folder:
        job = ["python", "examples/leaky_training.py"]
        subprocess.run([lowtide, "run", "-o", folder, "--", *job], cwd=ROOT, check=True)
        photograph(Path(folder, "report.html"), ROOT / "docs" / "report.png")


if __name__ == "__main__":
    main()
