"""The report of 50,000 images in 1,000 classes: its size, and the time to make it and to open it.

The features are synthetic, with causes planted in them, and the pictures are crops of a photograph. Needs
chromium on PATH.

python benchmarks/large_report.py FOLDER
"""

import io
import shutil
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from playwright.sync_api import sync_playwright
from skimage import data

import conxp
from conxp.causes.finding import with_causes
from conxp.causes.given import own_concepts
from conxp.data.images import ImageSet
from conxp.jobs.explain import explain_behaviors
from conxp.models.classifier import Classifier
from conxp.models.heads import linear_head
from conxp.models.subject import Subject, predict
from conxp.runs.run import Run
from conxp.runs.selection import exactly
from conxp.runs.settings import Settings

IMAGES, CLASSES, FEATURES, CONCEPTS, PICTURES = 50_000, 1000, 256, 12, 100


def pictures(random):
    photograph = Image.fromarray(data.astronaut())
    for x, y in random.integers(0, 212, (PICTURES, 2)).tolist():
        photograph.crop((x, y, x + 300, y + 225)).resize((500, 375)).save(file := io.BytesIO(), "JPEG")
        yield file.getvalue()


def large_run():
    """Concept j pushes towards class j."""
    random, labels = np.random.default_rng(0), np.arange(IMAGES) % CLASSES
    means, has = random.normal(0, 1, (CLASSES, FEATURES)), random.random((IMAGES, CONCEPTS)) < 0.03
    patterns = means[:CONCEPTS] + random.normal(0, 3, (CONCEPTS, FEATURES))
    features = (means[labels] + random.normal(0, 3, (IMAGES, FEATURES)) + has @ patterns).astype(np.float32)
    head = linear_head(torch.tensor(means / 9), torch.zeros(CLASSES))
    classes = tuple(f"class {number}" for number in range(CLASSES))
    names = tuple(f"#{row:041}" for row in range(IMAGES))  # as long as the paths in ImageNet
    keys, files = tuple(name.encode() for name in names), [*pictures(random)] * (IMAGES // PICTURES)
    images = ImageSet(names, labels, classes, ("",) * IMAGES, keys, dataset=files)
    outputs, answers = tuple(range(CLASSES)), predict(head, features)
    subject = Subject(Classifier("features", "synthetic"), images, features, head, classes, outputs, answers)
    pool = exactly(own_concepts({f"concept {j}": has[:, j] for j in range(CONCEPTS)}, subject))
    run = with_causes(Run(subject, pool, np.arange(CONCEPTS), Settings()))
    return explain_behaviors(run, run.select_behaviors())


def open_gallery(page):
    page.get_by_text("All the images").click()
    page.locator("#tiles .tile").first.wait_for()


def timed(title, step):
    start = time.perf_counter()
    result = step()
    print(f"{title}: {time.perf_counter() - start:.2f} s", flush=True)
    return result


if __name__ == "__main__":
    run = timed("The run", large_run)
    print(f"{len(run.causes)} causes, {len(run.behaviors):,} behaviours")
    path = timed("Making the page", lambda: conxp.write_report(run, Path(sys.argv[1], "report.html")))
    print(f"Its size: {path.stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(5):
            with browser.new_page() as page:
                timed("Opening it", partial(page.goto, path.absolute().as_uri()))
                timed("Opening the gallery of all the images", partial(open_gallery, page))
