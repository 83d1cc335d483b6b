"""The options that say what is to be explained, for every command that starts from images."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

from conxp.cli import options

LIST = "FILE|A,B"

Images = Annotated[
    str,
    Argument(
        metavar="IMAGES",
        help="A folder with one folder for each class (also under train/, val/, test/), a folder of "
        "unlabelled images, a CSV of paths and labels, torchvision:cifar10 or torchvision:eurosat.",
    ),
]
Model = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="timm:NAME, torchvision:NAME, hf:OWNER/NAME, package.module:function, a file of ONNX, "
        "TorchScript or torch.export, or an open_clip ARCHITECTURE/WEIGHTS to use zero-shot. Default: "
        "zero-shot CLIP.",
    ),
]
Weights = Annotated[str | None, Option(metavar="FILE", help="A fine-tuned checkpoint for --model.")]
Layer = Annotated[
    str | None, Option(metavar="NAME", help="Erase after this layer. Default: before the last affine map.")
]
Preprocess = Annotated[
    str | None,
    Option(metavar="SETTINGS", help="As in size=64,crop=1,mean=0.5,std=0.5, or package.module:transform."),
]
Probe = Annotated[
    bool, Option("--probe", help="Fit a linear head on the model's features, and explain that.")
]
SingleLabel = Annotated[
    bool, Option("--single-label", help="One class to an image, despite a sigmoid or labels like lists.")
]
MultiLabel = Annotated[
    bool, Option("--multi-label", help="Each output is a yes-or-no answer, where that is not plain to see.")
]
Threshold = Annotated[
    str | None,
    Option(metavar="P|NAME=P,..|FILE", help="A multi-label output says yes above this. Default: 0.5."),
]
Reference = Annotated[
    str | None, Option(metavar="DIR", help="More images to learn the words' meaning from; no labels needed.")
]
Classes = Annotated[
    str | None,
    Option(metavar=LIST, help="The classes, in the order of the model's outputs. Default: the folders."),
]
Names = Annotated[
    str | None,
    Option(metavar="FILE|OLD=NEW,..", help="Better names for classes; a CSV has the columns folder, name."),
]
Prompts = Annotated[
    str | None,
    Option(metavar="FILE|TEXT", help="Captions for zero-shot classes, as in 'a satellite photo of {}.'"),
]
Templates = Annotated[str | None, Option(metavar="FILE|TEXT", help="Captions for concepts.")]
Clip = Annotated[
    str | None, Option(metavar="NAME", help="The open_clip model that gives words their meaning.")
]
Device = Annotated[str | None, Option(metavar="NAME", help="Where torch computes. Default: a GPU if any.")]
Order = Annotated[
    str | None, Option(metavar="forward|strength|frequency", help="How words are ordered. Default: forward.")
]
Paper = Annotated[bool, Option("--paper", help="Follow the paper wherever the defaults depart from it.")]
MapBack = Annotated[
    str | None,
    Option(metavar="learned|lstsq", help="With --paper, the way back from CLIP. Default: learned."),
]

PARSERS: dict[str, Callable[[Any], Any]] = {
    "names": options.renaming,
    "prompts": options.captions,
    "templates": options.captions,
    "limit": partial(options.count_or_all, "--limit"),
}


def given(arguments: dict[str, Any], *without: str) -> dict[str, Any]:
    """A command's arguments as the library takes them. Those left out keep the library's defaults."""
    typed = {k: v for k, v in arguments.items() if v is not None and v is not False and k not in without}
    return {name: PARSERS[name](value) if name in PARSERS else value for name, value in typed.items()}
