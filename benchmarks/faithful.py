"""Pretrained models on CIFAR-10's class folders: is it really the model that is explained?

python benchmarks/faithful.py CIFAR10 [MODEL ...]
"""

import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

import conxp
from conxp.models.encoders import evaluating
from conxp.models.loading.libraries import load_model
from conxp.oracles.registry import ERASERS
from conxp.runs.erasure import build_eraser
from conxp.runs.run import Run

HEADS = {
    "timm:resnet18.a1_in1k": "fc",
    "timm:resnet50.a1_in1k": "fc",
    "hf:google/vit-base-patch16-224": "classifier",
}
# An ImageNet class near each of CIFAR-10's, in the order of its folders.
WORDNET_IDS = (
    "n02690373 n04285008 n01558993 n02123045 n02422106 n02086240 n01641577 n02389026 n03095699 n04467665"
)
EACH = 20


def faithful(cifar: Path, names: Iterable[str]) -> None:
    """ImageNet heads on folders named by WordNet id, against a plain forward pass of the whole model."""
    with tempfile.TemporaryDirectory() as folder:
        for source, wordnet_id in zip(sorted(cifar.iterdir()), WORDNET_IDS.split(), strict=True):
            Path(folder, wordnet_id).mkdir()
            for file in sorted(source.iterdir())[:EACH]:
                shutil.copy(file, Path(folder, wordnet_id))
        for name in names:
            run, model = conxp.explain_model(name, folder, behaviors={}), load_model(name)
            images, answers = run.subject.images, []
            with evaluating(model.module, torch.device("cpu")):
                for rows in np.array_split(np.arange(len(images)), len(images) // 8):
                    output = model.module(torch.stack([model.preprocess(images.open(row)) for row in rows]))
                    answers.append(getattr(output, "logits", output).argmax(1))
            for eraser in ERASERS:
                replay(run, eraser, model.module.get_submodule(HEADS[name]).double(), torch.cat(answers))


@torch.no_grad()
def replay(run: Run, eraser: str, head: torch.nn.Module, answers: torch.Tensor) -> None:
    behavior = run.explain(np.arange(len(answers)), eraser=eraser, limit=20, top=1)
    erasing = build_eraser(run.subject, run.concepts(behavior), behavior.settings)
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


if __name__ == "__main__":
    faithful(Path(sys.argv[1]), sys.argv[2:] or HEADS)
