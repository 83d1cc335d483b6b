"""The classifiers that learn a cue. Their answers come from their own layers, through conxp's cache."""

import copy
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import nn
from torchvision import transforms

from conxp.concepts.words import caption_means, unit
from conxp.data.classes import readable
from conxp.data.sources import load_images
from conxp.models.classifier import Source
from conxp.models.clip import load_clip
from conxp.models.embedding import embed
from conxp.models.own_model import open_model

MODELS = ("probe", "fine-tuned", "dinov2", "zero-shot")
NORMALISE = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclass(frozen=True, eq=False)
class Trained:
    module: Any
    """None is zero-shot CLIP."""
    preprocess: Any
    weight: np.ndarray
    bias: np.ndarray

    def features(self, files: Sequence[Path]) -> np.ndarray:
        images = load_images(list(files))
        if self.module is None:
            return unit(embed(images, load_clip().encoder).vectors)
        return embed(
            images, open_model(Source(self.module, preprocess=self.preprocess), images)[0].encoder
        ).vectors

    def answers(self, files: Sequence[Path]) -> np.ndarray:
        return (self.features(files) @ self.weight.T + self.bias).argmax(1)


class _OnDino(nn.Module):
    def __init__(self, classes: int) -> None:
        from transformers import AutoModel

        super().__init__()
        self.body, self.fc = AutoModel.from_pretrained("facebook/dinov2-small"), nn.Linear(384, classes)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return self.fc(self.body(batch).pooler_output)


@cache
def _pretrained(kind: str, classes: int) -> nn.Module:
    torch.manual_seed(0)
    return (
        _OnDino(classes)
        if kind == "dinov2"
        else timm.create_model("resnet18.a1_in1k", True, num_classes=classes)
    )


def fit_head(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, scale = features.mean(0), np.sqrt(features.var(0).mean())
    fit = LogisticRegression(alpha=20, max_iter=500).fit((features - mean) / scale, labels)
    return fit.coef_ / scale, fit.intercept_ - fit.coef_ @ mean / scale


def train(
    kind: str, files: Sequence[Path], labels: np.ndarray, classes: Sequence[str], work: Path
) -> Trained:
    if kind == "zero-shot":
        clip = load_clip()
        weight = clip.logit_scale * unit(caption_means(clip, [readable(name) for name in classes]))
        return Trained(None, None, weight, np.zeros(len(classes)))
    side = 128 if kind == "fine-tuned" else 224
    preprocess = transforms.Compose([transforms.Resize((side, side)), transforms.ToTensor(), NORMALISE])
    module = copy.deepcopy(_pretrained(kind, len(classes))).eval()
    if kind == "fine-tuned":
        saved = work / "weights" / f"{zlib.crc32(repr([str(file) for file in files]).encode())}.pt"
        if not saved.exists():
            saved.parent.mkdir(exist_ok=True)
            inputs = torch.stack([preprocess(Image.open(file)) for file in files])
            torch.save(_fine_tuned(module, inputs, torch.tensor(labels)).state_dict(), saved)
        module.load_state_dict(torch.load(saved))
    else:
        weight, bias = fit_head(Trained(module, preprocess, np.zeros(0), np.zeros(0)).features(files), labels)
        module.fc.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    return Trained(
        module, preprocess, *(t.detach().double().numpy() for t in (module.fc.weight, module.fc.bias))
    )


def _fine_tuned(module: nn.Module, inputs: torch.Tensor, labels: torch.Tensor, epochs: int = 5) -> nn.Module:
    torch.manual_seed(0)
    optimiser = torch.optim.AdamW(module.parameters(), 1e-3)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(inputs)).chunk(len(inputs) // 20)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, total_steps=len(batches))
    module.train()
    for rows in batches:
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(inputs[rows]), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    return module.eval()


def grad_cam(model: Trained, files: Sequence[Path], output: int) -> list[np.ndarray]:
    """Selvaraju et al. (2017), at the last convolutions, or before a transformer's last attention."""
    module, kept = model.module, []
    layer = module.body.encoder.layer[-1].norm1 if isinstance(module, _OnDino) else module.layer4
    with layer.register_forward_hook(lambda _, inputs, values: kept.append(values)), torch.enable_grad():
        batch = torch.stack([model.preprocess(Image.open(file)) for file in files]).requires_grad_()
        (slopes,) = torch.autograd.grad(module(batch)[:, output].sum(), kept)
    values, slopes = (t.flatten(2).mT if t.ndim == 4 else t[:, 1:] for t in (kept[0].detach(), slopes))
    grids = (values * slopes.mean(1, keepdim=True)).sum(2).unflatten(1, (round(values.shape[1] ** 0.5), -1))
    return list(nn.functional.interpolate(grids[:, None], 224, mode="bicubic")[:, 0].numpy())
