"""Small classifiers with heads of every kind, and each in the formats that conxp takes."""

import warnings

import numpy as np
import pytest
import torch
import torchscript
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune

from conxp.models.classifier import Classifier, Source
from conxp.models.cutting.splitting import split
from conxp.models.encoders import evaluating
from conxp.models.loading.libraries import Model, load_model

BATCH = torch.randn(7, 3, 16, 16, generator=torch.Generator().manual_seed(0))
NO_ONNX = ("shifted in place", "spectral")  # the exporter cannot follow them
FORMATS = {"script": "model.pt", "program": "model.pt2", "onnx": "model.onnx"}


class Net(nn.Module):
    """`end` takes the net and its map of 6 channels."""

    def __init__(self, end, **parts):
        super().__init__()
        self.body, self.end = nn.Sequential(nn.Conv2d(3, 6, 3, 2, 1), nn.ReLU()), end
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, batch):
        return self.end(self, self.body(batch))


def pooled(grid):
    return grid.mean((2, 3))


def linear(fc=None, then=lambda logits: logits):
    return Net(lambda net, grid: then(net.fc(pooled(grid))), fc=fc or nn.Linear(6, 3))


def lora():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=2, target_modules=["fc"], init_lora_weights=False)
    return peft.get_peft_model(linear(), config)


def normed(width):
    layer = nn.BatchNorm1d(width)
    layer.running_mean.normal_(), layer.running_var.uniform_(0.5, 2)
    return layer


def weight_norm():
    with warnings.catch_warnings(action="ignore"):
        return linear(nn.utils.weight_norm(nn.Linear(6, 3)))


def shifted(logits):
    logits[:, 1] += 0.5
    return logits


HEADS = {
    "plain": linear,
    "square": lambda: linear(nn.Linear(6, 6)),
    "one logit": lambda: linear(nn.Linear(6, 1), torch.sigmoid),
    "temperature": lambda: linear(then=lambda logits: (logits / 1.5).softmax(1)),
    "shifted in place": lambda: linear(then=shifted),
    "normalised after": lambda: linear(nn.Sequential(nn.Linear(6, 3), normed(3))),
    "product": lambda: Net(
        lambda net, grid: pooled(grid) @ net.w + net.b,
        w=nn.Parameter(torch.randn(6, 3)),
        b=nn.Parameter(torch.randn(3)),
    ),
    "averaged": lambda: Net(
        lambda net, grid: (net.a(pooled(grid)) + net.b(grid.amax((2, 3)))) / 2,
        a=nn.Linear(6, 3),
        b=nn.Sequential(normed(6), nn.Linear(6, 3)),
    ),
    "twins": lambda: Net(
        lambda net, grid: torch.stack([head(x) for x in [pooled(grid)] for head in net.heads]).mean(0),
        heads=nn.ModuleList([nn.Linear(6, 3), nn.Linear(6, 3)]),
    ),
    "convolution after pooling": lambda: Net(
        lambda net, grid: net.fc(functional.adaptive_avg_pool2d(grid, 1)).flatten(1), fc=nn.Conv2d(6, 3, 1)
    ),
    "convolution before pooling": lambda: Net(lambda net, grid: pooled(net.fc(grid)), fc=nn.Conv2d(6, 3, 1)),
    "convolution of the whole map": lambda: Net(
        lambda net, grid: net.fc(grid).flatten(1), fc=nn.Conv2d(6, 3, 8)
    ),
    "one token of many": lambda: Net(
        lambda net, grid: net.fc(grid.flatten(2).transpose(1, 2))[:, 5], fc=nn.Linear(6, 3)
    ),
    "lora": lora,
    "pruned": lambda: linear(prune.l1_unstructured(nn.Linear(6, 3), "weight", 0.4)),
    "weight_norm": weight_norm,
    "parametrised": lambda: linear(parametrizations.weight_norm(nn.Linear(6, 3))),
    "features first": lambda: Net(
        lambda net, grid: (z := net.neck(pooled(grid)), net.fc(z.relu())),
        neck=nn.Linear(6, 5),
        fc=nn.Linear(5, 3),
    ),
    "second head": lambda: Net(
        lambda net, grid: {"age": net.a(x := pooled(grid)), "kind": net.fc(x), "box": net.b(x), "map": grid},
        a=nn.Linear(6, 1),
        fc=nn.Linear(6, 3),
        b=nn.Linear(6, 4),
    ),
    "mirrored": lambda: Net(
        lambda net, grid: net.fc(pooled(grid)) + net.fc(pooled(grid.flip(1))), fc=nn.Linear(6, 3)
    ),
    "spectral": lambda: linear(parametrizations.spectral_norm(nn.Linear(6, 3))),
    "clipped": lambda: Net(lambda net, grid: pooled(net.fc(grid).relu_()), fc=nn.Conv2d(6, 3, 1)),
    "cosine": lambda: Net(
        lambda net, grid: 16 * functional.linear(*map(functional.normalize, (pooled(grid), net.w))),
        w=nn.Parameter(torch.randn(3, 6)),
    ),
}


def build(kind):
    torch.manual_seed(0)
    return HEADS[kind]().eval()


def logits_of(output):
    """With a single logit as two, and probabilities as their logarithms."""
    outputs = (
        output.values()
        if isinstance(output, dict)
        else output
        if isinstance(output, tuple | list)
        else [output]
    )
    outputs = [torch.as_tensor(each).detach().double() for each in outputs]
    scores = next((each for each in outputs if each.shape[1:] == (3,)), outputs[0])
    if scores.shape[1] == 1:
        return torch.cat([1 - scores, scores], 1).log()
    return scores.log() if np.allclose(scores.sum(1), 1) else scores


def assert_same_answers(ours, theirs):
    torch.testing.assert_close(ours.log_softmax(1), theirs.log_softmax(1), atol=2e-4, rtol=1e-4)


def exported(model, form, folder, example=BATCH[:1], **options):
    path = folder / FORMATS[form]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        if form == "script":
            torchscript.trace(model, example, strict=False).save(path)
        elif form == "program":
            torch.export.save(torch.export.export(model, (example,)), path)
        else:
            pytest.importorskip("onnxruntime")
            torch.onnx.export(model, (example,), path, **{"dynamo": False, "input_names": ["x"]} | options)
    return path


def run_file(path, batch=BATCH):
    """By the format's own library, an image at a time."""
    with warnings.catch_warnings(action="ignore"):
        if path.suffix == ".onnx":
            session = pytest.importorskip("onnxruntime").InferenceSession(path)
            return torch.cat([logits_of(session.run(None, {"x": x.numpy()})) for x in batch.split(1)])
        model = torch.export.load(path).module() if path.suffix == ".pt2" else torchscript.load(path)
    return torch.cat([logits_of(model(x)) for x in batch.split(1)])


def opened(model, batch=BATCH, weights=None, layer=None, probe=False):
    """The classifier, its head, and its features of more images than the cut was checked on."""
    model = load_model(model, weights, needs_head=not probe)
    halves = split(model.module, batch[:3], None, "net", layer, needs_head=not probe, classes=3)
    with evaluating(first := halves.encoder.load()[0], torch.device("cpu")):
        features = first(batch).flatten(1).double()
    source, model = Source(None, weights, layer, None, probe), Model(**vars(model) | {"last": halves.last})
    facts = {"source": source, "encoder": halves.encoder, "model": model}
    return Classifier("model", "net", halves.encoder.fingerprint, **facts), halves.head, features
