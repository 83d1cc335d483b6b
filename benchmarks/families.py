"""Does conxp cut every family of models? One small member of each, with random weights.

    python benchmarks/families.py [timm|torchvision|hf ...]

Each model is judged on images that the cut was not checked on: by its own logits, by whether its patches
follow a change in one place in the picture, and by loading a new head into it.
"""

import re
import sys
import warnings
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial

import timm
import torch
import torchvision
import transformers
from torch import nn

from conxp.models.classifier import Classifier
from conxp.models.cutting.halves import main_tensor
from conxp.models.cutting.splitting import split
from conxp.models.loading.libraries import Model
from conxp.models.patches import features_and_patches
from conxp.models.writing import with_head

CLASSES = 5
SMALL = re.compile(
    r"test|zepto|atto|femto|pico|nano|tiny|xs|mini|small|lite|_[st]\d?(_|$)|0_?5|[a-z]0(_|$)|1[018]"
)
HUGGING_FACE = [
    "Beit",
    "Bit",
    "ConvNext",
    "ConvNextV2",
    "Cvt",
    "Data2VecVision",
    "DeiT",
    "Dinov2",
    "EfficientNet",
    "FocalNet",
    "Levit",
    "MobileNetV1",
    "MobileNetV2",
    "MobileViT",
    "MobileViTV2",
    "PoolFormer",
    "RegNet",
    "ResNet",
    "Segformer",
    "SwiftFormer",
    "Swin",
    "Swinv2",
    "ViT",
    "ViTMSN",
    "CLIP",
    "Siglip",
]


def smallest(names, create):
    def size(name):
        with (
            suppress(Exception),
            torch.device("meta"),
        ):  # some models read their own tensors as they are built
            return sum(parameter.numel() for parameter in create(name).parameters())
        return 10**12

    return min(sorted(names, key=lambda name: not SMALL.search(name))[:5], key=size)


def from_timm():
    for family in timm.list_modules():
        if names := timm.list_models(module=family):
            name = smallest(names, timm.create_model)
            config = timm.get_pretrained_cfg(name, allow_unregistered=True)
            side = config.input_size[1] if config and config.fixed_input_size else 0
            yield name, partial(timm.create_model, name, num_classes=CLASSES), side or (128, 224)


def from_torchvision():
    families = defaultdict(list)
    for name in torchvision.models.list_models(torchvision.models):
        families[torchvision.models.get_model_builder(name).__module__].append(name)
    for names in families.values():
        name = smallest(names, torchvision.models.get_model)
        yield name, partial(torchvision.models.get_model, name, num_classes=CLASSES), (128, 224)


def from_hugging_face():
    for name in HUGGING_FACE:
        for ending in "", "WithTeacher":
            if kind := getattr(transformers, f"{name}ForImageClassification{ending}", None):
                config = kind.config_class(num_labels=CLASSES)
                if name == "EfficientNet":  # the default is B7
                    config.update({"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280})
                yield kind.__name__, partial(kind, config), 224


def prepared(create, sides):
    """With no layer that starts at zero, and with statistics, so that its features differ between images."""
    torch.manual_seed(0)
    model = create().eval()
    for parameter in model.parameters():
        if parameter.abs().max() < 1e-4:
            parameter.normal_(0, 0.1)
    norms = [layer for layer in model.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    for layer in norms:
        layer.train().momentum = 1.0
    for side in sides if isinstance(sides, tuple) else [sides]:
        batch = nn.functional.interpolate(torch.randn(4, 3, 16, 16), side)
        with suppress(RuntimeError, AssertionError, ValueError):
            model(batch)
            break
    return model.eval(), batch


def judge(model, batch):
    """The grid of its patches, and what is wrong."""
    halves = split(model, batch[:2], None, "it", classes=CLASSES)
    side, changed = batch.shape[2], batch[2:].clone()
    # Random weights would make chaos of a larger change.
    changed[..., side // 8 : side // 4, 5 * side // 8 : 3 * side // 4] *= 0.99
    batch = torch.cat([batch[2:], changed])
    features, patches = features_and_patches(halves.encoder.load()[0], batch)
    logits = main_tensor(model(batch)).double()
    if (halves.head(features.double()) - logits).abs().max() > 1e-3 * logits.abs().max():
        return None, ["cut"]
    faults = ["linear"] * (type(halves.head) is not nn.Linear)
    moved = None if patches is None else (patches[:2] - patches[2:]).norm(dim=3).mean(0)
    if moved is None:
        faults.append("patches: none")
    else:
        peak = (torch.tensor(divmod(int(moved.argmax()), moved.shape[1])) + 0.5) / len(moved)
        faults += ["patches: misplaced"] * bool((peak - torch.tensor([3, 11]) / 16).abs().max() > 0.2)
    weight, bias = torch.randn(CLASSES, halves.width).double() / halves.width, torch.randn(CLASSES).double()
    try:
        classifier = Classifier("model", "it", model=Model("it", model, last=halves.last))
        model.load_state_dict(with_head(classifier, weight, bias))
        torch.testing.assert_close(
            main_tensor(model(batch)).double(), features.double() @ weight.T + bias, atol=1e-3, rtol=1e-3
        )
    except (ValueError, AssertionError) as error:
        faults.append(f"writing: {str(error)[:70]}")
    return moved is not None and tuple(moved.shape), faults


def main(libraries):
    sources = {"timm": from_timm, "torchvision": from_torchvision, "hf": from_hugging_face}
    for library in libraries or sources:
        counts = Counter()
        for name, create, sides in sources[library]():
            try:
                grid, faults = judge(*prepared(create, sides))
            except Exception as error:
                grid, faults = None, [f"cut: {error!r:.150}"]
            counts.update(["models", *(f"not {fault.partition(':')[0]}" for fault in faults)])
            print(library, name, grid, *faults, flush=True)
        print(library, dict(counts), flush=True)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        main(sys.argv[1:])
