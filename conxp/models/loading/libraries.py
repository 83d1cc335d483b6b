"""The user's classifier, from a name or as a module, with its own preprocessing and class names."""

import inspect
import os
import pkgutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from conxp import progress
from conxp.errors import ConxpError
from conxp.files import user_path
from conxp.models.cutting.last_map import LastMap
from conxp.models.encoders import Preprocess
from conxp.models.loading import preprocessing
from conxp.models.loading.checkpoints import Checkpoint, Keys, in_order, load_weights, read_checkpoint
from conxp.models.loading.exported import Exported
from conxp.models.loading.formats import as_exported, described_by
from conxp.models.loading.processors import from_hugging_face

LIBRARIES = ("timm", "torchvision", "hf")
FROM_SCRATCH = "scratch"
"""In place of a tag of published weights, for a checkpoint that began from none."""


@dataclass(frozen=True)
class Model:
    name: str
    module: nn.Module
    preprocess: Preprocess | None = None
    """Its own, where that is known."""
    classes: Sequence[str] = ()
    """The names of its outputs, where it carries them."""
    imagenet: bool = False
    """Whether it came from a library whose 1,000-class models follow ImageNet's order."""
    notes: Sequence[str] = ()
    """What was chosen in loading it, for the user to read."""
    untrained: Sequence[str] = ()
    """The tensors that its files lacked, and that hold random numbers."""
    multi_label: str = ""
    """What shows that each output is a yes-or-no answer of its own, if anything does."""
    softmax: bool = False
    """It ends in one, and so chooses one class."""
    saved_as: Mapping[str, Keys] = field(default_factory=dict)
    """For each tensor that came from `--weights`, the keys that lead to it in that file."""
    last: LastMap | None = None
    """Once it is cut, the part that the head's last linear layer stands for."""


def load_model(
    model: Any, weights: str | os.PathLike[str] | None = None, *, needs_head: bool = True
) -> Model:
    """From `timm:NAME`, `torchvision:NAME`, `hf:OWNER/NAME`, `package.module:function`, a file or an object.

    With `weights`, the architecture is built without a download, and its last layer takes their size.
    """
    if exported := None if _is_librarys(model) else as_exported(model):
        name = os.path.basename(model) if isinstance(model, str | os.PathLike) else type(model).__name__
        if weights:
            raise ConxpError(f"{name} holds its own weights, so it takes no --weights.")
        return _described(exported, name)
    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    if isinstance(model, nn.Module):
        if weights:
            raise ConxpError("Give weights only with a model's name. Load them into your module yourself.")
        return _described(model, type(model).__name__)
    if not isinstance(model, str):
        raise ConxpError(
            f"A model is a torch.nn.Module, an exported one or a name, not {type(model).__name__}."
        )
    library, _, name = model.partition(":")
    if not name:
        hint = f"hf:{model}" if os.path.isdir(model) else f"timm:{model}"
        hint = f"--model timm:ARCHITECTURE --weights {model}" if os.path.isfile(model) else hint
        raise ConxpError(
            f"Say where the model {model!r} comes from, as in {hint}. A name starts with timm:, "
            "torchvision: or hf: (their preprocessing differs), or is package.module:function, or a file of "
            "ONNX, TorchScript or torch.export."
        )
    progress.note(f"Loading {model}")
    builders = {"timm": _from_timm, "torchvision": _from_torchvision, "hf": _from_hugging_face}
    checkpoint = read_checkpoint(weights) if weights else None
    built = builders[library](name, checkpoint) if library in builders else _from_function(model)
    if checkpoint and isinstance(built.module, Exported):
        raise ConxpError(
            f"{model} gives an exported model, which holds its own weights. Leave out --weights."
        )
    if checkpoint:
        classes, notes, saved_as = load_weights(built.module, checkpoint, model, needs_head)
        recorded = preprocessing.recorded(checkpoint.arguments, checkpoint.by_timm)
        unused = [key for key in preprocessing.RECORDED if key in checkpoint.arguments]
        if unused and not recorded and not checkpoint.by_timm:
            notes.append(
                f"The checkpoint's args have {', '.join(unused)}, which conxp leaves alone. If they describe "
                "the pictures, give --preprocess."
            )
        if recorded and isinstance(built.preprocess, preprocessing.Preprocessing):
            built = replace(built, preprocess=built.preprocess.changed(recorded))
        # timm's names are those of the weights that these replace.
        classes = classes or ([] if built.imagenet else list(built.classes))
        built = replace(built, classes=classes, notes=notes, saved_as=saved_as)
    elif lacking := [key for key in built.untrained if needs_head or "classifier" not in key]:
        raise ConxpError(
            f"{model} has no trained weights for {lacking[0]}, so its answers would be random. Give a "
            "fine-tuned model or --weights, or fit a head on a backbone with --probe."
        )
    return replace(built, name=model)


def _is_librarys(name: object) -> bool:
    return isinstance(name, str) and ":" in name and name.partition(":")[0] in LIBRARIES


def runs_code(name: str) -> bool:
    """Whether loading this name can, which only the user may ask for, and never a saved run."""
    return not (_is_librarys(name) or name.lower().endswith(".onnx"))


def to_find_again(model: object) -> str | None:
    """Its name, or the whole path of its file."""
    if not isinstance(model, str | os.PathLike):
        return None
    is_file = not _is_librarys(model) and user_path(model).is_file()
    return os.path.abspath(user_path(model)) if is_file else os.fspath(model)


def imported(path: str) -> Any:
    """`package.module:name`, found as `python -m` would find it."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConxpError(
            f"Cannot import {path}: {error}. Give package.module:name, from a folder where Python can import "
            "it: src/net.py is src.net. A library's model starts with timm:, torchvision: or hf:."
        ) from error


def cap_hub_timeout() -> None:
    """The hub's client overflows on a timeout of weeks, which is how `HF_HUB_ETAG_TIMEOUT` says "never"."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 7 * 24 * 3600)


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    cap_hub_timeout()
    try:
        yield
    except Exception as error:  # the hub, urllib and each library raise their own
        raise ConxpError(
            f"Cannot load {name}. Check the name; its first use also needs a network, unless --weights gives "
            f"a checkpoint. The cause: {str(error)[:300]}"
        ) from error


def _require_known(library: str, name: str, known: Sequence[str]) -> None:
    if name not in known:
        from difflib import get_close_matches

        hint = "".join(f" Did you mean {library}:{match}?" for match in get_close_matches(name, known, 1))
        raise ConxpError(f"{library} has no model {name!r}.{hint}")


def _from_timm(name: str, checkpoint: Checkpoint | None) -> Model:
    import timm

    options: dict[str, Any] = {}
    if ":" not in name:
        _require_known("timm", name.partition(".")[0], timm.list_models())
        if checkpoint and checkpoint.arguments:
            name, options = _as_timm_built(name, checkpoint)
    with _downloading(f"timm:{name}"):
        return _described(timm.create_model(name, pretrained=not checkpoint, **options), name)


def _as_timm_built(name: str, checkpoint: Checkpoint) -> tuple[str, dict[str, Any]]:
    """The name and options in a checkpoint of timm's trainer. Most leave no trace in the weights."""
    import timm

    arguments, architecture = checkpoint.arguments, name.partition(".")[0]
    recorded = preprocessing.recorded(arguments, checkpoint.by_timm)
    channels, *size = recorded.get("input_size", [arguments.get("in_chans")])
    fixed = size and timm.get_pretrained_cfg_value(architecture, "fixed_input_size")
    options = {"in_chans": channels, "img_size": tuple(size) if fixed else None}
    trained = str(arguments.get("model"))
    if not checkpoint.by_timm or trained.partition(".")[0] not in timm.list_models():
        return name, options  # another script's
    if trained.partition(".")[0] != architecture:
        raise ConxpError(f"{checkpoint.file} was trained as {trained}. Give --model timm:{trained}.")
    name = trained if name == architecture else name
    options |= {"global_pool": arguments.get("gp"), "bn_eps": arguments.get("bn_eps")}
    options |= arguments.get("model_kwargs") or {}
    # A file must not have other files loaded.
    return name, {k: v for k, v in options.items() if not k.startswith(("pretrained", "checkpoint", "cache"))}


def _from_torchvision(name: str, checkpoint: Checkpoint | None) -> Model:
    from torchvision import models

    architecture, _, tag = name.partition(".")
    _require_known("torchvision", architecture, models.list_models(models))
    choices = models.get_model_weights(architecture).__members__
    began_as = "" if checkpoint and tag == FROM_SCRATCH else tag.upper()
    if began_as and began_as not in choices:
        raise ConxpError(f"The weights of torchvision:{architecture} are {', '.join(choices)}, not {tag!r}.")
    chosen = choices[began_as or "DEFAULT"]
    options: dict[str, Any] = {}
    if checkpoint and architecture in ("googlenet", "inception_v3"):
        trained = any(key.endswith("running_mean") and value.any() for key, value in checkpoint.tensors)
        if trained and not tag:
            raise ConxpError(
                f"torchvision's {architecture} rescales its input (transform_input) only if it began from "
                "torchvision's weights, and a checkpoint does not say. If yours did, give --model "
                f"torchvision:{name}.IMAGENET1K_V1, and if not, torchvision:{name}.{FROM_SCRATCH}."
            )
        options = {"transform_input": bool(began_as), "init_weights": False}
    elif architecture.startswith("vit_") and began_as:  # these weights bring their own size
        options = {"image_size": chosen.meta["min_size"][0]}
    with _downloading(f"torchvision:{name}"):
        module = models.get_model(architecture, weights=None if checkpoint else chosen, **options)
    return Model(name, module, preprocessing.from_torchvision(chosen.transforms()), imagenet=True)


def _from_hugging_face(name: str, checkpoint: Checkpoint | None) -> Model:
    try:
        from transformers import AutoModelForImageClassification
    except ImportError as error:
        raise ConxpError("Models named hf: need transformers: pip install transformers.") from error
    with _downloading(f"hf:{name}"):
        module, loading = AutoModelForImageClassification.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
    model = replace(_described(module, name), untrained=sorted(loading["missing_keys"]))
    if hasattr(module, "timm_model"):  # unwrapped, it takes timm's own checkpoints too
        # transformers would take the keys of a mapping for the names.
        names = _label_names(module.config.get_config_dict(name)[0], module.num_labels)
        return replace(model, module=module.timm_model, classes=names or model.classes)
    return model


def _from_function(path: str) -> Model:
    function = imported(path)
    built = function
    if callable(function) and not isinstance(function, nn.Module):
        try:
            inspect.signature(function).bind()
        except TypeError as error:
            raise ConxpError(
                f"conxp calls {path} with no arguments: {error}. Name a function that needs none."
            ) from error
        built = function()
    module, preprocess = built if isinstance(built, tuple) and len(built) == 2 else (built, None)
    module = module if isinstance(module, str | os.PathLike) else as_exported(module) or module
    if not isinstance(module, nn.Module):
        raise ConxpError(
            f"{path} must return a torch.nn.Module, or one and its preprocessing, not {type(built).__name__}."
        )
    model = _described(module, path)
    return replace(model, preprocess=preprocess or model.preprocess)


def _described(module: Any, name: str) -> Model:
    """With all that the module knows of itself."""
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(
        module, "_orig_mod"
    ):
        module = module._orig_mod if hasattr(module, "_orig_mod") else module.module
    if isinstance(module, Exported):
        settings, labelled = described_by(module)
        return Model(
            name, module, preprocessing.from_settings(settings) if settings else None, in_order(labelled)
        )
    if getattr(module, "pretrained_cfg", None):
        from timm.data import resolve_model_data_config

        preprocess = preprocessing.from_settings(resolve_model_data_config(module))
        names = _label_names(module.pretrained_cfg, getattr(module, "num_classes", 0))
        return Model(name, module, preprocess, names, imagenet=True)
    if labels := getattr(getattr(module, "config", None), "id2label", None):
        classes = [labels[i] for i in sorted(labels, key=int)]
        source = getattr(module.config, "name_or_path", "")
        model = Model(name, module, _processor(source), () if classes[0] == "LABEL_0" else classes)
        multi_label = getattr(module.config, "problem_type", None) == "multi_label_classification"
        multi_label = multi_label and len(classes) > 1
        return replace(model, multi_label="Its configuration calls the model multi-label" * multi_label)
    if type(module).__module__.startswith("torchvision.models"):
        return Model(name, module, imagenet=True)
    return Model(name, module)


def _label_names(config: Mapping[str, Any], count: int) -> list[str]:
    """timm takes a list, or a mapping that may skip outputs."""
    names = config.get("label_names")
    if isinstance(names, Mapping) and names and all(str(key).isdigit() for key in names):
        named = {int(key): name for key, name in names.items()}
        names = [named.get(output, f"output {output}") for output in range(count)]
    return in_order(names)


def _processor(name: str) -> Preprocess | None:
    if not name:
        return None
    from transformers import AutoImageProcessor

    try:
        return from_hugging_face(AutoImageProcessor.from_pretrained(name, trust_remote_code=False))
    except OSError, ValueError, KeyError:
        return None
