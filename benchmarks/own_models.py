"""Pretrained models on CIFAR-10's class folders: is it really the model that is explained, and how fast?

python benchmarks/own_models.py CIFAR10 [faithful] [pairs] [tested]
"""

import shutil
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import conxp
from conxp.engine.results import GUARANTEES
from conxp.models.encoders import evaluating
from conxp.models.loading.libraries import load_model
from conxp.runs.erasure import build_eraser
from conxp.runs.run import Run
from conxp.runs.settings import ERASERS, METHODS

RESNET18 = "timm:resnet18.a1_in1k"
HEADS = {RESNET18: "fc", "timm:resnet50.a1_in1k": "fc", "hf:google/vit-base-patch16-224": "classifier"}
# An ImageNet class near each of CIFAR-10's, in the order of its folders.
WORDNET_IDS = (
    "n02690373 n04285008 n01558993 n02123045 n02422106 n02086240 n01641577 n02389026 n03095699 n04467665"
)
EACH = 20


def faithful(cifar: Path) -> None:
    """ImageNet heads on folders named by WordNet id, against a plain forward pass of the whole model."""
    with tempfile.TemporaryDirectory() as folder:
        for source, wordnet_id in zip(sorted(cifar.iterdir()), WORDNET_IDS.split(), strict=True):
            Path(folder, wordnet_id).mkdir()
            for file in sorted(source.iterdir())[:EACH]:
                shutil.copy(file, Path(folder, wordnet_id))
        for name, head in HEADS.items():
            run, model = conxp.explain_model(name, folder, behaviors={}), load_model(name)
            images, answers = run.subject.images, []
            with evaluating(model.module, torch.device("cpu")):
                for rows in np.array_split(np.arange(len(images)), len(images) // 8):
                    output = model.module(torch.stack([model.preprocess(images.open(row)) for row in rows]))
                    answers.append(getattr(output, "logits", output).argmax(1))
            for eraser in ERASERS:
                replay(run, eraser, model.module.get_submodule(head).double(), torch.cat(answers))


@torch.no_grad()
def replay(run: Run, eraser: str, head: torch.nn.Module, answers: torch.Tensor) -> None:
    behavior = run.explain(np.arange(len(answers)), eraser=eraser, limit=20, top=1)
    erasing = build_eraser(run.subject, run.concepts(behavior), replace(run.settings, eraser=eraser))
    features = torch.tensor(run.subject.features).double()
    untouched = head(
        erasing.erase(features, torch.ones(len(features), len(behavior.words), dtype=torch.bool))
    )
    rows = np.repeat(np.arange(len(features)), [len(result.cxps) for result in behavior.results])
    erased = torch.tensor(np.concatenate([result.cxps.masks() for result in behavior.results]))
    logits = head(erasing.erase(features[rows], ~erased))
    changed = (logits >= logits.gather(1, answers[rows, None])).sum(1) > 1
    print(
        f"{run.subject.about['model']}, {len(run.subject.classes):,} outputs, {eraser}: "
        f"{int((untouched.argmax(1) == answers).sum())} of {len(answers)} answers kept with nothing erased; "
        f"{int(changed.sum()):,} of {len(changed):,} CXps change the answer"
    )


def ships(cifar: Path) -> tuple[Run, np.ndarray]:
    run = conxp.explain_model(RESNET18, cifar, probe=True, behaviors={})
    subject, ship = run.subject, run.subject.classes.index("ship")
    return run, np.flatnonzero((subject.labels == ship) & (subject.predictions == ship))[:700]


def pairs(cifar: Path) -> None:
    """Every eraser with every enumerator, at default settings, choosing the words and ranking included."""
    run, rows = ships(cifar)
    for eraser in ERASERS:
        for method in METHODS:
            run.explain(rows[:2], eraser=eraser, method=method)  # loads the compiled kernels
            start = time.perf_counter()
            behavior = run.explain(rows, eraser=eraser, method=method)
            seconds, results = time.perf_counter() - start, behavior.results
            codes = Counter(
                np.concatenate([r.axps.codes for r in results if r.outcome == "explained"]).tolist()
            )
            axps = ", ".join(f"{n:,} {GUARANTEES[code]}" for code, n in codes.items())
            print(
                f"{eraser}, {method}: {seconds:.1f} s, {len(behavior.words)} words, {behavior.explained} of "
                f"{len(rows)} images explained; AXps: {axps}; CXps: {sum(len(r.cxps) for r in results):,}"
            )


def tested(cifar: Path, images: int = 10, each: int = 20) -> None:
    """LEACE past 16 concepts: the `tested` AXps that a fresh search, 20 times longer, refutes."""
    run, rows = ships(cifar)
    random = np.random.default_rng(0)
    for size in 32, 64:
        behavior = run.explain(rows[:images], eraser="leace", size=size, top=1)
        oracles, verdicts, candidates = run.oracles(behavior), [], 0
        for oracle, result in zip(oracles, behavior.results, strict=True):
            axps = [axp for axp in result.axps if axp.guarantee == "tested"]
            candidates += len(axps)
            for index in random.permutation(len(axps))[:each]:
                verdicts.append(conxp.refute(oracle, axps[index].concepts, effort=20, seed=1) is not None)
        print(
            f"LEACE, {size} words, {images} images, {candidates:,} tested AXps: {sum(verdicts)} of a sample "
            f"of {len(verdicts)} are refuted ({np.mean(verdicts):.0%})"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (faithful, pairs, tested)}
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
