"""Recognising an exported model, as a file or as an object, and what it says of itself."""

import ast
import json
import os
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from conxp.errors import ConxpError
from conxp.files import user_path
from conxp.models.loading.checkpoints import unlogged
from conxp.models.loading.exported import ULTRALYTICS, Exported, Program, Script
from conxp.models.loading.onnx_models import OnnxModel, onnx_library
from conxp.models.loading.preprocessing import PLAIN


def as_exported(model: Any) -> Exported | None:
    try:
        with unlogged():
            return (
                _from_file(user_path(model)) if isinstance(model, str | os.PathLike) else _from_object(model)
            )
    except ConxpError:
        raise
    except Exception as error:  # each format, and each kind of damage, raises its own
        name = model if isinstance(model, str | os.PathLike) else f"the {type(model).__name__}"
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:300]
        raise ConxpError(
            f"Cannot load {name}: {cause}. It must be whole, and exported by a version that this one reads."
        ) from error


def _from_file(path: Path) -> Exported | None:
    """A saved run may name an ONNX file, so that suffix leads to no other format."""
    if path.name.lower().endswith(".onnx"):
        return OnnxModel(onnx_library().load(path, "protobuf"))
    if path.suffix.lower() == ".pt2":
        return Program(path.read_bytes())
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        records = {name.rpartition("/")[2] for name in archive.namelist()}
    kind = Script if "constants.pkl" in records else Program if "archive_format" in records else None
    return kind(path.read_bytes()) if kind else None


def _from_object(model: Any) -> Exported | None:
    if isinstance(model, torch.jit.ScriptModule):
        return Script.of(model)
    if isinstance(model, torch.export.ExportedProgram):
        return Program.of(model)
    if isinstance(model, torch.fx.GraphModule) and "train" in vars(model):  # a program's, which has no modes
        return Program.of(torch.export.export(model, (_example(model),)))
    if type(model).__name__ == "InferenceSession":
        if model._model_path:
            return OnnxModel(onnx_library().load(model._model_path, "protobuf"))
        return OnnxModel(onnx_library().load_from_string(model._model_bytes))
    return OnnxModel(model) if type(model).__name__ == "ModelProto" else None


def _example(module: torch.fx.GraphModule) -> torch.Tensor:
    fake = module.graph.find_nodes(op="placeholder")[0].meta["val"]
    device = next((parameter.device for parameter in module.parameters()), None)
    return torch.zeros(
        [side if type(side) is int else side.node.hint for side in fake.shape],
        dtype=fake.dtype,
        device=device,
    )


def described_by(model: Exported) -> tuple[dict[str, Any], Any]:
    """The settings of its preprocessing and the names of its classes, as Ultralytics records them."""
    with suppress(ValueError, SyntaxError, KeyError, TypeError, RecursionError):
        about = json.loads(model.beside[ULTRALYTICS]) if isinstance(model, Script) else model.metadata
        names, size = (ast.literal_eval(str(about[key])) for key in ("names", "imgsz"))
        if about["task"] == "classify":
            return PLAIN | {"input_size": model.input_size or (3, *size)}, names
    return {}, ()
