"""A problem file: embeddings, concepts and a linear head, in a NumPy archive."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conxp.errors import ConxpError

FORMAT = (
    "A problem file is a NumPy archive of embeddings [N, d], concepts [n, d], weight [classes, d] and bias "
    "[classes], and perhaps labels [N] and classes."
)
SHAPES = {
    "embeddings": ("N", "d"),
    "concepts": ("n", "d"),
    "weight": ("classes", "d"),
    "bias": ("classes",),
    "labels": ("N",),
    "classes": ("classes",),
}
OPTIONAL = ("labels", "classes")


@dataclass(frozen=True, eq=False)
class Problem:
    embeddings: np.ndarray
    concepts: np.ndarray
    weight: np.ndarray
    bias: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    spellings: dict[str, int]
    """Each class's number, by that number and by its name."""


def read_problem(path: Path) -> Problem:
    try:
        arrays = _arrays(path)
        embeddings, concepts, weight, bias = (arrays[key].astype(float) for key in list(SHAPES)[:4])
        predictions = (embeddings @ weight.T + bias).argmax(1)
        names = arrays["classes"].astype(str).tolist() if "classes" in arrays else []
        spellings = {str(i): i for i in range(len(weight))} | {name: i for i, name in enumerate(names)}
        labels = arrays.get("labels", predictions)
        if labels.dtype.kind in "US":
            if unknown := set(given := labels.astype(str).tolist()) - set(spellings):
                raise ValueError(f"the label {min(unknown)!r} is not among its classes")
            labels = np.array([spellings[label] for label in given])
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ConxpError(f"Cannot use {path}: {error}. {FORMAT}") from error
    return Problem(embeddings, concepts, weight, bias, labels, predictions, spellings)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is cut short, or numpy.savez did not write it")
    with np.load(path) as file:
        arrays = {key: np.asarray(file[key]) for key in SHAPES if key in file}
    if missing := [key for key in SHAPES if key not in (*arrays, *OPTIONAL)]:
        raise ValueError(f"it has no {missing[0]}")
    sizes: dict[str, int] = {}
    for key, array in arrays.items():
        if key not in OPTIONAL and array.dtype.kind not in "biuf":
            raise ValueError(f"{key} holds {array.dtype}, not real numbers")
        needed = [sizes.setdefault(axis, size) for axis, size in zip(SHAPES[key], array.shape, strict=False)]
        if array.ndim != len(SHAPES[key]) or list(array.shape) != needed or not array.size:
            raise ValueError(f"{key} has shape {list(array.shape)}, which does not fit")
    return arrays
