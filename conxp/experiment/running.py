"""The paper's experiment: every eraser with every enumerator, by the paper's settings and by ours."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import pandas
from pandas import DataFrame

from conxp import progress as reporting
from conxp.analysis.halves import explain_mixture
from conxp.analysis.judgements import COLUMNS, Relevance, read_relevance
from conxp.analysis.metrics import mixed_coverage
from conxp.behaviors.cells import Behavior
from conxp.behaviors.frames import records, write_csv
from conxp.concepts.words import read_words
from conxp.data.sources import load_images
from conxp.data.textfiles import read_table
from conxp.errors import ConxpError, require_count
from conxp.experiment import selection
from conxp.experiment.grid import enumerate_cells
from conxp.experiment.measures import TOP, measure, monotonicity
from conxp.files import write_output
from conxp.jobs.sanity import check_erasure
from conxp.machine import machine
from conxp.oracles.registry import AS_IN_PAPER
from conxp.runs.preparing.preparation import Inputs, embed_inputs
from conxp.runs.preparing.recipes import recipe
from conxp.runs.run import Run
from conxp.runs.settings import Settings

MODELS = ("clip", "timm:resnet18.a1_in1k")
Part = tuple[str, dict[str, str], DataFrame]
"""A table's name, the columns that say whose lines these are, and the lines."""


@dataclass(frozen=True, eq=False)
class Experiment:
    options: Mapping[str, Any]
    tables: Mapping[str, DataFrame]
    """`cells` has the headline figures, and the others each metric in full."""

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        tables = {name: records(frame) for name, frame in self.tables.items()}
        return {"options": self.options, "machine": machine(), "tables": tables}

    def save(self, folder: str | os.PathLike[str]) -> None:
        from conxp.experiment.plots import experiment_plot

        write_output(Path(folder, "experiment.json"), json.dumps(self.summary()).encode())
        for name, frame in self.tables.items():
            write_csv(frame, Path(folder, f"{name}.csv"))
        write_output(Path(folder, "experiment.png"), experiment_plot(self.tables["cells"]))


def run_experiment(
    *image_sets: Any,
    models: Sequence[Any] = MODELS,
    concepts: Sequence[Any] = (),
    templates: Sequence[Any] = (),
    prompts: Sequence[Any] = (),
    relevance: Sequence[str | os.PathLike[str]] = (),
    clip: str | None = None,
    images: int = 700,
    paper_images: int = 100,
    time_limit: float = 12.0,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Experiment:
    """All that `conxp experiment` does. Models other than zero-shot CLIP get a linear probe.

    concepts, templates, prompts, relevance: each is a list, with one item for all image sets or one for each.
    images, paper_images: the most images of a behaviour, by our settings and by the paper's.
    time_limit: seconds for each enumerator on each behaviour and eraser.
    out: a folder, which is brought up to date after each model.
    """
    require_count("images", images)
    require_count("paper_images", paper_images)
    if not image_sets or not models or min(images, paper_images) < 2:
        raise ConxpError("The experiment needs an image set, a model, and two images or more per behaviour.")
    ways = {
        "paper": (Settings.of(paper=True, time_limit=time_limit, seed=seed), paper_images),
        "defaults": (Settings.of(eraser="ortho", time_limit=time_limit, seed=seed), images),
    }
    lists = {"concepts": concepts, "templates": templates, "prompts": prompts, "relevance": relevance}
    own = [_one_each(name, given, len(image_sets)) for name, given in lists.items()]
    # A mistake in the last input, or in `out`, must not show only after minutes of work.
    for source in image_sets:
        load_images(source)
    for path in filter(None, own[3]):
        read_table(path, COLUMNS, optional=["behavior"])
    if out is not None:
        write_output(Path(out, f".{os.getpid()}.partial"), b"").unlink()
    pools = [words and read_words(words) for words in own[0]]
    options = {"images": images, "paper_images": paper_images, "time_limit": time_limit, "seed": seed}
    titles = _distinct([_title(source) for source in image_sets])
    model_titles = _distinct([model if isinstance(model, str) else _title(model) for model in models])
    parts: list[Part] = []
    with reporting.showing(progress):
        for data, source, pool, captions, questions, labels in zip(
            titles, image_sets, pools, *own[1:], strict=True
        ):
            for title, model in zip(model_titles, models, strict=True):
                shared: dict[str, Any] = {"templates": captions} | ({"clip": clip} if clip else {})
                zero_shot = Inputs.of(model, source).source.is_zero_shot
                shared |= {"prompts": questions} if zero_shot else {"probe": True}
                whose = {"data": data, "model": title}
                found = _study(model, source, shared, pool, labels, ways, progress)
                parts += [(name, whose | keys, frame) for name, keys, frame in found]
                if out is not None:
                    _assembled(options, parts).save(out)
    return _assembled(options, parts)


def _one_each(name: str, given: Sequence[Any], count: int) -> list[Any]:
    if isinstance(given, str | os.PathLike):
        given = [given]
    if len(given) not in (0, 1, count):
        raise ConxpError(f"Give --{name} once, or once for each of the {count} image sets.")
    return list(given) if len(given) == count else [given[0] if given else None] * count


def _title(thing: Any) -> str:
    return Path(thing).resolve().name if isinstance(thing, str | os.PathLike) else type(thing).__name__


def _distinct(titles: list[str]) -> list[str]:
    """The tables are keyed by title, and two image sets may both be folders called test."""
    return [
        f"{title} ({place})" if titles.count(title) > 1 else title for place, title in enumerate(titles, 1)
    ]


def _assembled(options: Mapping[str, Any], parts: Sequence[Part]) -> Experiment:
    frames: dict[str, list[DataFrame]] = {}
    for name, keys, frame in parts:
        if len(frame):
            frames.setdefault(name, []).append(frame.assign(**keys)[[*keys, *frame]])
    if "cells" not in frames:
        raise ConxpError("No behaviour has two images or more, so there is nothing to measure.")
    return Experiment(options, {name: pandas.concat(of, ignore_index=True) for name, of in frames.items()})


def _study(
    model: Any,
    source: Any,
    shared: dict[str, Any],
    words: Sequence[str] | None,
    labels: str | os.PathLike[str] | None,
    ways: Mapping[str, tuple[Settings, int]],
    progress: bool,
) -> Iterator[Part]:
    seed = ways["paper"][0].seed
    embedded = embed_inputs(Inputs.of(model, source, **shared), seed)
    preferred = selection.ZERO_SHOT if embedded.to_clip is None else selection.FINE_TUNED
    for way, (settings, most) in ways.items():
        run = recipe(settings).prepare_run(embedded, words, False, settings)
        behaviors = selection.choose_behaviors(run, preferred, most)
        preferred = [(each.label, each.predicted) for each in behaviors] + preferred  # the same, if it can be
        correct, labelled = run.subject.accuracy
        about = {"correct": correct, "labelled": labelled, "pool": len(run.pool.concepts)}
        yield "models", {"settings": way}, DataFrame([about])
        for behavior in behaviors:
            for name, keys, frame in _grid(run, behavior, _relevance(labels, run, behavior)):
                yield name, {"settings": way, "behavior": behavior.name} | keys, frame
        if len(behaviors) > 1:
            yield "mixed_coverage", {"settings": way}, _mixed(run, behaviors)
    if embedded.to_clip is not None:
        checks = check_erasure(model, source, seed=seed, progress=progress, **shared)
        yield "sanity", {}, DataFrame([{"erasure": name} | checks.medians(name) for name in checks.checks])


def _grid(run: Run, behavior: Behavior, relevance: Relevance | None) -> Iterator[Part]:
    for eraser in AS_IN_PAPER:
        settings = replace(run.settings, eraser=eraser)
        way = "the paper's" if settings.paper else "our"
        reporting.note(f"{behavior.name}: {len(behavior):,} images, {eraser}, {way} settings")
        try:
            oracles, cells = enumerate_cells(replace(run, settings=settings), behavior)
        except ConxpError as error:  # the paper too drops an eraser that does not suit a model
            yield "skipped", {"eraser": eraser}, DataFrame({"reason": [str(error)]})
            continue
        for method, cell in cells.items():
            for name, frame in measure(cell, oracles, relevance, settings.seed).items():
                yield name, {"eraser": eraser, "method": method}, frame
        if eraser == "ortho":
            rates = monotonicity(cells["union"], oracles, settings.assume_monotone, settings.seed)
            yield "monotonicity", {}, rates


def _relevance(path: str | os.PathLike[str] | None, run: Run, behavior: Behavior) -> Relevance | None:
    """A mistake with no lines of its own takes those of the class that the model gives."""
    if path is None:
        return None
    classes = run.subject.classes
    in_data = [classes[index] for index in run.subject.outputs]
    names = [*classes, *(f"{name}, classified correctly" for name in classes)]
    names += [f"{label} mistaken for {predicted}" for label, predicted in permutations(in_data, 2)]
    others = [Behavior(name, behavior.rows) for name in names]
    return read_relevance(path, replace(behavior, label=behavior.predicted), others)


def _mixed(run: Run, behaviors: Sequence[Behavior]) -> DataFrame:
    """Figure 7, with Ortho and XpEnum, on equally many images of each behaviour."""
    each, random = -(-min(map(len, behaviors)) // 2), np.random.default_rng(run.settings.seed)
    parts = [replace(behavior, rows=random.permutation(behavior.rows)[:each]) for behavior in behaviors]
    mixed, masks = explain_mixture(run, parts)
    timed_out = any(result.stopped == "time" for result in mixed.results)
    return mixed_coverage(mixed, masks, TOP).assign(timed_out=timed_out)
