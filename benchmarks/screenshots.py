"""The picture of the demo's report that the README and the guide show. Needs chromium on PATH.

python benchmarks/screenshots.py docs/report.png
"""

import io
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

WIDTH, SCALE = 1160, 1.25

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        cache = {"CONXP_CACHE": f"{home}/.cache/conxp"}
        subprocess.run(["conxp", "demo", "--out", f"{home}/demo"], env=os.environ | cache, check=True)
        content = Path(home, "demo", "report.html").read_text(encoding="utf-8").replace(home, "~")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 800}, device_scale_factor=SCALE)
        page.set_content(content)
        last = page.locator("#fix").bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": last["y"] + last["height"] + 16}
        picture = Image.open(io.BytesIO(page.screenshot(clip=clip, full_page=True)))
    picture.convert("RGB").quantize(kmeans=100).save(sys.argv[1], optimize=True)
