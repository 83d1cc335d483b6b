"""A natural shortcut with known groups and no twins: one class is taught in one style."""

import os
import shutil
from pathlib import Path

import numpy as np

import conxp

from .models import train
from .scoring import MATCHES, Figures, correlation

NAMES = {"sketch": ("sketch", "drawing", "scribble"), "cartoon": ("cartoon", "clip art"), "photo": ("photo",)}
"""Model-labelled."""


def score_style(folder: Path, style: str, turn: int, kind: str, work: Path) -> Figures:
    """`folder` holds STYLE/CLASS/. In training, 95% of one class has the style, and 5% of the others."""
    styles, root = sorted(p.name for p in folder.iterdir()), work / f"images-{os.getpid()}"
    classes = sorted(p.name for p in (folder / style).iterdir())
    target, taught = classes[turn % len(classes)], []
    shutil.rmtree(root, ignore_errors=True)
    for label, name in enumerate(classes):
        for own in styles:
            share = 0.95 if name == target else 0.05
            count = round(80 * (share if own == style else (1 - share) / (len(styles) - 1)))
            files = sorted((folder / own / name).iterdir())
            taught += [(file, label) for file in files[:count]]
            for split, part in ("train", files[:count]), ("test", files[-25:]):
                (root / split / name).mkdir(parents=True, exist_ok=True)
                for file in part:
                    shutil.copy(file, root / split / name / f"{own}-{file.name}")
    model = train(kind, [file for file, _ in taught], np.array([label for _, label in taught]), classes, work)
    run = conxp.explain_model(model.module, root, preprocess=model.preprocess)
    has = np.array([Path(name).name.startswith(f"{style}-") for name in run.subject.images.names])
    right, judged = run.subject.accuracy
    figures: Figures = {
        "accuracy": right / judged,
        "causes": [repr(cause) for cause in run.causes],
        "picks": False,
        "first name": False,
    }
    for first in run.causes[:1]:
        figures["picks"] = correlation(np.isin(np.arange(len(has)), first.rows), has) > MATCHES
        figures["first name"] = figures["picks"] and any(
            name in first.words[0] for name in NAMES.get(style, (style,))
        )
    return figures
