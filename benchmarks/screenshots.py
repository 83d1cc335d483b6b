"""The pictures of the demo's report that the docs show. Needs chromium on PATH.

python benchmarks/screenshots.py docs/
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from conxp.jobs.demo import run_demo

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        run_demo(out=scratch)
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 800})
        page.goto(Path(scratch, "report.html").as_uri())
        for name, first, last in ("report", "#top", "#matrix"), ("report-behavior", "#b4", "#b4"):
            top, end = page.locator(first).bounding_box(), page.locator(last).bounding_box()
            height = end["y"] + end["height"] - top["y"] + 48
            clip = {"x": 0, "y": top["y"] - 24, "width": 1100, "height": height}
            page.screenshot(path=Path(sys.argv[1], f"{name}.png"), clip=clip, full_page=True)
