"""A model with another last affine map, in the form in which its owner keeps it."""

import copy
import io
import operator
import os
import uuid
from collections.abc import Mapping
from functools import reduce
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from conxp.errors import ConxpError
from conxp.files import user_path, write_output
from conxp.models.classifier import Classifier
from conxp.models.cutting.onnx_heads import with_onnx_head
from conxp.models.cutting.rewiring import rewired
from conxp.models.loading.checkpoints import read_checkpoint
from conxp.models.loading.exported import Exported
from conxp.models.loading.libraries import Model
from conxp.models.loading.onnx_models import OnnxModel, initializers

STATE_DICTS = (".safetensors", ".pt", ".pth")


def with_head(classifier: Classifier, weight: Any, bias: Any) -> dict[str, Tensor]:
    """The whole model's state dict, in which the last affine map computes `weight` [K, d] and `bias` [K].

    The keys are those of the user's checkpoint, if there is one. A probe resizes the last layer. Zero-shot
    CLIP and a head on bare features give just `weight` and `bias`, and an ONNX model its initializers.
    """
    weight, bias = _checked(weight, bias)
    if classifier.kind != "model":
        return {"weight": weight.float(), "bias": bias.float()}
    model, probe = _model_of(classifier), classifier.source.probe
    if isinstance(model.module, OnnxModel):
        return initializers(with_onnx_head(model.module, model.last, weight, bias, probe))
    own = model.module.weights() if isinstance(model.module, Exported) else model.module.state_dict()
    if model.last:
        changed = {
            key: value.to(own[key].dtype) for key, value in rewired(model.last, weight, bias, probe).items()
        }
    elif probe and not classifier.source.layer:
        layer = _vacant_layer(model.module)
        changed = {f"{layer}.weight": weight.float(), f"{layer}.bias": bias.float()}
    else:
        raise ConxpError(
            f"The head of {classifier.title} does not end in one of the model's own linear layers, so "
            "there is none to write. Leave out --layer, or name one that a linear layer reads."
        )
    if classifier.source.weights:
        return _as_saved(classifier.source.weights, model, own, changed)
    return _copied(own, changed)


def require_suffix(classifier: Classifier, path: str | os.PathLike[str]) -> None:
    """One that names a format in which this model can be written."""
    module = classifier.model and classifier.model.module
    own = module.suffixes if isinstance(module, Exported) else ()
    allowed = own if isinstance(module, OnnxModel) else (*own, *STATE_DICTS)
    if user_path(path).suffix.lower() not in allowed:
        raise ConxpError(f"Cannot write {path}: its name must end in {', '.join(dict.fromkeys(allowed))}.")


def write_model(classifier: Classifier, weight: Any, bias: Any, path: str | os.PathLike[str]) -> None:
    """As safetensors or a state dict, by the suffix. An exported model's own suffix gives its own format."""
    path, module = user_path(path), classifier.model and classifier.model.module
    require_suffix(classifier, path)
    suffix = path.suffix.lower()
    if isinstance(module, OnnxModel):
        last, probe = _model_of(classifier).last, classifier.source.probe
        content = with_onnx_head(module, last, *_checked(weight, bias), probe).SerializeToString()
    elif isinstance(module, Exported) and suffix in module.suffixes:
        if not (state := with_head(classifier, weight, bias)).keys() <= module.weights().keys():
            raise ConxpError(f"{classifier.title} has no last layer for the probe. Write it as safetensors.")
        content = module.with_weights(state)
    elif suffix == ".safetensors":
        content = save(with_head(classifier, weight, bias), {"format": "pt"})
    else:
        torch.save(with_head(classifier, weight, bias), file := io.BytesIO())
        content = file.getvalue()
    whole = write_output(path.with_name(f".{uuid.uuid4().hex}.partial"), content)
    try:
        os.link(whole, path)  # unlike a rename, it replaces nothing
    except OSError as error:
        if os.path.lexists(path):
            raise ConxpError(f"{path} exists already. Name a new file.") from error
        whole.rename(path)  # some file systems have no links
    finally:
        whole.unlink(missing_ok=True)


def _checked(weight: Any, bias: Any) -> tuple[Tensor, Tensor]:
    weight, bias = (torch.as_tensor(t).detach().to("cpu", torch.float64, copy=True) for t in (weight, bias))
    if (
        weight.ndim != 2
        or bias.shape != weight.shape[:1]
        or not weight.isfinite().all()
        or bias.isnan().any()
    ):
        raise ConxpError("A head is a finite weight [K, d] and a bias [K].")
    return weight.contiguous(), bias


def _model_of(classifier: Classifier) -> Model:
    if classifier.model is None:
        raise ConxpError(f"A saved run does not hold its model, {classifier.title}. Name it again.")
    return classifier.model


def _vacant_layer(module: nn.Module) -> str:
    """Where a backbone's classifier was. One that never had any gets `probe`, to follow its output."""
    places = [name for name, part in module.named_modules() if name and not any(part.children())][-1:]
    named = getattr(module, "pretrained_cfg", {}).get("classifier")
    places = [named] if isinstance(named, str) else places
    return next(
        (name for name in places if type(dict(module.named_modules()).get(name)) is nn.Identity), "probe"
    )


def _copied(state: Mapping[str, Any], changed: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """With the layers' versions, which torch keeps as an attribute and some layers ask for."""
    result: Any = copy.copy(state)
    for key, value in {**state, **changed}.items():
        if isinstance(value, Tensor):
            result[key] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        else:
            del result[key]
    return result


def _as_saved(
    path: Any, model: Model, own: Mapping[str, Tensor], changed: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """The file is read again, for the tensors that the user's own wrapper has and conxp's model lacks."""
    checkpoint, names = read_checkpoint(path), {key: keys[-1] for key, keys in model.saved_as.items()}
    example, (*where, name) = next(iter(model.saved_as.items()))
    try:
        saved = copy.copy(reduce(operator.getitem, where, checkpoint.content))
        pairs = [(saved[names[key]], own[key].cpu()) for key in names]
    except LookupError, TypeError:
        pairs = []
    if not pairs or any(old.shape == new.shape and not old.to(new).equal(new) for old, new in pairs):
        raise ConxpError(f"{checkpoint.file} has changed since it was loaded. Make a new run.")
    prefix = name.removesuffix(example) if name.endswith(example) else ""
    for key in changed.keys() - names.keys():  # a probe's layer takes the place of the head that was skipped
        for stale in [name for name in saved if str(name).startswith(f"{prefix}{key.rpartition('.')[0]}.")]:
            del saved[stale]
    return _copied(saved, {names.get(key, prefix + key): value for key, value in changed.items()})
