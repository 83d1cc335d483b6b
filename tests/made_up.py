"""A run with no model behind it: each feature is one concept, and the head is known."""

import hashlib

import numpy as np
from PIL import Image
from truth import linear_head

from conxp.behaviors.cells import select_behaviors
from conxp.concepts.words import Concepts
from conxp.data.images import ImageSet
from conxp.jobs.explain import explain_behaviors
from conxp.models.classifier import Classifier
from conxp.models.subject import Subject, predict
from conxp.runs.run import Run
from conxp.runs.selection import Pool, order_pool
from conxp.runs.settings import Settings

CLASSES = ("cat", "dog", "fox")
WORDS = ("whiskers", "snout", "rust", "leash", "sofa", "snow", "grass", "blur")


def made_up_run(
    folder=None, count=300, classes=CLASSES, words=WORDS, side=12, exact=True, labelled=True, **settings
):
    """Class c shows concept c. The model also takes concept 3 for class 1, and some of class 0 show it."""
    random, n = np.random.default_rng(0), max(len(words), len(classes))
    labels = np.arange(count) % len(classes)
    features = random.normal(0, 0.5, (count, n)) + 2 * np.eye(n)[labels]
    features[:, 3] += 4 * ((labels == 0) & (random.random(count) < 0.5))
    weight = np.eye(len(classes), n) + random.normal(0, 0.1, (len(classes), n))
    weight[1, 3] += 1
    head, features = linear_head(weight, np.zeros(len(classes))), features.astype(np.float32)
    names = tuple(f"{row:05}.bmp" for row in range(count))
    keys = [name.encode() for name in names]
    if folder:
        folder.mkdir()
        for row, name in enumerate(names):
            Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).save(folder / name)
            keys[row] = hashlib.sha256((folder / name).read_bytes()).digest()
    labels = labels if labelled else np.full(count, -1)
    images = ImageSet(names, labels, classes * labelled, ("",) * count, tuple(keys), folder)
    outputs, predictions = tuple(range(len(images.classes))), predict(head, features)
    subject = Subject(
        Classifier("features", "made up"), images, features, head, classes, outputs, predictions
    )
    pool = Pool(Concepts(words, np.eye(len(words), n)), np.ones(len(words)), np.zeros((0, 2), int), exact)
    settings = Settings.of(**{"top": 10, "eraser": "ortho"} | settings)
    run = Run(subject, pool, order_pool(subject, pool, settings), settings)
    return explain_behaviors(run, select_behaviors(labels, predictions, classes, images.held_out))
