"""What the contenders enumerate: saved runs, problem files, DIMACS files and synthetic heads."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from conxp.bench.dimacs import read_dimacs
from conxp.bench.problems import read_problem
from conxp.engine.oracle import Oracles
from conxp.errors import ConxpError, require_choice, require_count
from conxp.files import user_path
from conxp.oracles.registry import AS_IN_PAPER

if TYPE_CHECKING:
    from conxp.runs.run import Run

SYNTHETIC = {"concepts": 64, "classes": 10, "hidden": 0, "seed": 0}
MOST_SYNTHETIC = {"concepts": 2000, "classes": 1000, "hidden": 4096, "seed": 2**32}
LEACE_SAMPLE = 4000


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    oracles: Oracles
    """The model's own answers, which need not be monotone."""
    signs: np.ndarray | None = None
    """int8[N, n]: the sign of each concept's strength. Explanations are shared only with the same signs."""


def load_workload(source: Any, images: int, eraser: str | None = None) -> Workload:
    """`source` is `synthetic`, a .npz or .cnf file or a run's folder, with any options as in `:label=8`.

    It may also be a `Workload`, a `Run` or a family of oracles. At most `images` images are taken.
    """
    if eraser is not None:
        require_choice("eraser", eraser, AS_IN_PAPER)
    if isinstance(source, Workload):
        return source
    if isinstance(source, Oracles):
        return _sample(Workload("oracles", source), images)
    if not isinstance(source, str | os.PathLike):
        return _of_run("run", source, {}, images, eraser)
    name = os.fspath(source)
    location, options = _split(name)
    path = user_path(location)
    if location == "synthetic":
        return _synthetic(name, _known(options, *SYNTHETIC), images, eraser or "ortho")
    name = path.name + name[len(location) :]
    if path.is_dir():
        from conxp.runs.storage.saving import load_run

        return _of_run(name, load_run(path), _known(options, "label", "predicted"), images, eraser)
    if not path.exists():
        raise ConxpError(f"{path} does not exist. A workload is 'synthetic', a .npz or .cnf file, or a run.")
    if path.suffix.lower() == ".npz":
        return _problem(name, path, _known(options, "label", "predicted", "concepts"), images, eraser)
    _known(options)
    return Workload(name, read_dimacs(path))


def _split(name: str) -> tuple[str, dict[str, str]]:
    location, colon, tail = name.rpartition(":")
    if not colon or os.path.exists(name) or ("=" not in tail and location != "synthetic"):
        return name, {}
    pairs = (pair.partition("=") for pair in tail.split(",") if pair.strip())
    return location, {key.strip().lower(): value.strip() for key, _, value in pairs}


def _known(options: dict[str, str], *names: str) -> dict[str, str]:
    if unknown := sorted(set(options) - set(names)):
        raise ConxpError(
            f"This workload has no option {unknown[0]!r}. It takes: {', '.join(names) or 'none'}."
        )
    return options


def _number(option: str, value: str, least: int, most: int) -> int:
    require_count(option, int(value) if value.isdecimal() and len(value) < 20 else value, least, most)
    return int(value)


def _sample(workload: Workload, images: int) -> Workload:
    """The first images that some erasure changes: the others have nothing to enumerate."""
    from conxp.deciders import explainable

    oracles = _on_cpu(workload.oracles)
    if not isinstance(oracles.take(np.arange(1)), Oracles):
        return workload
    rows: list[int] = []
    for start in range(0, len(oracles), images):
        part = np.arange(start, min(start + images, len(oracles)))
        rows += part[explainable(oracles[part])].tolist()
        if len(rows) >= images:
            break
    if not rows:
        raise ConxpError(f"No erasure changes any prediction of {workload.name}. Give it more concepts.")
    signs = None if workload.signs is None else workload.signs[rows[:images]]
    return Workload(workload.name, oracles[rows[:images]], signs)


def _on_cpu(oracles: Any) -> Oracles:
    """A forked process cannot use CUDA, where a run's oracles are built if there is a GPU."""
    if str(getattr(oracles, "device", "cpu")) == "cpu":
        return oracles
    from conxp.oracles.arguments import head_oracles

    parts = oracles.embeddings, range(oracles.n), oracles.head, oracles.eraser
    return head_oracles(*parts, predictions=oracles.predictions, device="cpu")


def _of_head(
    name: str, sample: np.ndarray, rows: Any, concepts: np.ndarray, head: Any, images: int, eraser: str
) -> Workload:
    from conxp.oracles.arguments import head_oracles

    oracles = head_oracles(sample[rows], concepts, head, eraser, train=sample, device="cpu")
    return _sample(Workload(name, oracles, np.sign(sample[rows] @ concepts.T).astype(np.int8)), images)


def _synthetic(name: str, options: Mapping[str, str], images: int, eraser: str) -> Workload:
    """Images of one class, whose evidence lies mostly in a few concepts, as it does for real classifiers."""
    import torch

    from conxp.models.heads import linear_head

    n, classes, hidden, seed = (
        _number(
            key, options.get(key, str(default)), 2 * (key in ("concepts", "classes")), MOST_SYNTHETIC[key]
        )
        for key, default in SYNTHETIC.items()
    )
    random, width = np.random.default_rng(seed), n + 64
    concepts = random.normal(size=(n, width)) / np.sqrt(width)
    weight = random.standard_t(2, (classes, n)) @ concepts
    weight /= np.linalg.norm(weight, axis=1, keepdims=True)
    labels = np.append(np.zeros(8 * images, int), random.integers(classes, size=LEACE_SAMPLE))
    sample = 3 * weight[labels] + random.normal(size=(len(labels), width))
    head: Any = linear_head(torch.tensor(weight), None)
    if hidden:
        readers = np.resize(weight, (hidden, width)) + 0.5 * random.normal(size=(hidden, width)) / width**0.5
        votes = np.resize(np.eye(classes), (hidden, classes)).T + 0.05 * random.normal(size=(classes, hidden))
        first, second = (linear_head(torch.tensor(layer), None) for layer in (readers, votes))
        head = torch.nn.Sequential(first, torch.nn.ReLU(), second)
    return _of_head(name, sample, slice(8 * images), concepts, head, images, eraser)


def _problem(name: str, path: Path, options: Mapping[str, str], images: int, eraser: str | None) -> Workload:
    import torch

    from conxp.data.classes import find_class
    from conxp.models.heads import linear_head

    problem = read_problem(path)
    chosen, concepts = np.ones(len(problem.embeddings), bool), problem.concepts
    if "label" in options:
        chosen &= problem.labels == find_class(options["label"], problem.spellings)
    if predicted := options.get("predicted", options.get("label")):
        chosen &= problem.predictions == find_class(predicted, problem.spellings)
    if not chosen.any():
        raise ConxpError(f"{path} has no image with that label and prediction.")
    if "concepts" in options:
        concepts = concepts[: _number("concepts", options["concepts"], 1, len(concepts))]
    head = linear_head(torch.tensor(problem.weight), torch.tensor(problem.bias))
    return _of_head(name, problem.embeddings, chosen, concepts, head, images, eraser or "ortho")


def _of_run(name: str, run: Run, options: Mapping[str, str], images: int, eraser: str | None) -> Workload:
    from conxp.runs.run import Run

    if not isinstance(run, Run):
        raise ConxpError(f"A workload is a name, a path, a run or oracles, not a {type(run).__name__}.")
    if not run.single().behaviors:
        raise ConxpError("The run has no behaviours, and so no vocabulary to enumerate over.")
    if eraser:
        run = replace(run, settings=replace(run.settings, eraser=eraser))
    behavior = run.behavior(**options) if options else max(run.behaviors, key=len)
    return _sample(Workload(f"{name} ({behavior.name})", run.oracles(behavior), behavior.signs), images)
