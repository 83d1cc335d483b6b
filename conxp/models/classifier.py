"""How the user names a classifier, and what is known of it once it is loaded."""

import os
from dataclasses import dataclass, field
from typing import Any, Literal

from conxp.files import user_path
from conxp.models.encoders import Encoder, Preprocess
from conxp.models.loading.libraries import Model

SAVED = ("model", "weights", "layer", "preprocess", "probe")
"""The parts of a `Source` that a run keeps, in order to find its model again."""


@dataclass(frozen=True, eq=False)
class Source:
    """These are options of `explain_model`."""

    model: Any = None
    weights: str | os.PathLike[str] | None = None
    layer: str | None = None
    preprocess: Preprocess | str | None = None
    probe: bool = False
    features: Any = None
    """The images' features, if the user has them already. `model` is then the head."""
    single_label: bool = False
    """The highest output is the answer, though the model looks multi-label."""
    multi_label: bool = False
    """Each output is a yes-or-no answer, though the model and the labels leave that in doubt."""
    threshold: Any = None

    @property
    def is_zero_shot(self) -> bool:
        """open_clip's names hold a slash and, unlike a library's prefix or a function, no colon before it."""
        if not isinstance(self.model, str):
            return self.model is None and self.features is None
        prefix = self.model.partition(":")[0]
        looks_like_clip = prefix in ("clip", "hf-hub", "local-dir") or "/" in prefix
        is_file = prefix.lower().endswith((".py", ".onnx", ".pt2")) or os.path.exists(user_path(self.model))
        return looks_like_clip and not is_file

    @property
    def clip(self) -> str | None:
        """The CLIP that it names, if any."""
        return (
            self.model.removeprefix("clip:")
            if self.is_zero_shot and self.model not in (None, "clip")
            else None
        )

    @property
    def own_options(self) -> list[str]:
        """The options given that only a model of the user's own can take."""
        given = [name for name in ("weights", "layer", "probe", "multi_label") if getattr(self, name)]
        return [name.replace("_", "-") for name in given] + ["threshold"] * (self.threshold is not None)


@dataclass(frozen=True, eq=False)
class Classifier:
    kind: Literal["zero-shot", "model", "features"]
    title: str
    fingerprint: str | None = None
    """The encoder's."""
    preprocessing: str = ""
    source: Source = field(default_factory=Source)
    """As far as it can be written down: a module or a transform that was given as an object is None."""
    prompts: tuple[str, ...] = ()
    """Zero-shot CLIP's captions."""
    encoder: Encoder | None = None
    model: Model | None = None
    """These two are at hand only in the process that made the run."""

    @property
    def is_vgg(self) -> bool:
        return self.model is not None and any(type(m).__name__ == "VGG" for m in self.model.module.modules())

    def described(self, width: int) -> dict[str, Any]:
        """As JSON. `Classifier.of` reads it back."""
        known = {"model": self.title, "preprocessing": self.preprocessing}
        known |= {"fingerprint": self.fingerprint} if self.fingerprint else {}
        if self.kind == "zero-shot":
            given = {"preprocess": self.source.preprocess} if self.source.preprocess else {}
            return known | {"prompts": list(self.prompts), **given}
        source = {"source": {name: getattr(self.source, name) for name in SAVED}}
        return known | {"features": width, **(source if self.kind == "model" else {})}

    @classmethod
    def of(cls, described: dict[str, Any]) -> Classifier:
        return cls(
            "model" if "source" in described else "features" if "features" in described else "zero-shot",
            described["model"],
            described.get("fingerprint"),
            described.get("preprocessing", ""),
            Source(**described.get("source", {"preprocess": described.get("preprocess")})),
            tuple(described.get("prompts", ())),
        )
