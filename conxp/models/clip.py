"""Any open_clip model, as an image and a text encoder. It loads only when the cache lacks something."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from conxp import progress
from conxp.data.cache import VectorCache, cache_folder, digest, write_cached
from conxp.data.images import ImageSet
from conxp.errors import ConxpError
from conxp.models.cutting.observing import taking
from conxp.models.cutting.splitting import CPU
from conxp.models.encoders import Encoder, Preprocess, evaluating, fingerprint
from conxp.models.inputs import choose_preprocessing, sample_batch
from conxp.models.loading.checkpoints import unlogged
from conxp.models.loading.libraries import FROM_SCRATCH, Model, cap_hub_timeout
from conxp.models.loading.preprocessing import from_open_clip
from conxp.oracles.devices import encoding_device

DEFAULT_CLIP = "ViT-B-32-quickgelu/laion400m_e32"
CAPTIONS_PER_BATCH = 256


@dataclass(frozen=True)
class Clip:
    name: str
    """`ARCHITECTURE/TAG`, `ARCHITECTURE[.TAG]/path/to/file`, `hf-hub:OWNER/MODEL` or `local-dir:FOLDER`."""
    image_fingerprint: str
    text_fingerprint: str
    preprocessing: str
    logit_scale: float
    device: str | None = field(default=None, compare=False)
    """Where words are encoded. None is the best that there is."""
    preprocess: Preprocess | None = field(default=None, compare=False)
    """The user's, in place of its own."""

    @property
    def encoder(self) -> Encoder:
        def load() -> tuple[Any, Any]:
            return _image_tower(self._parts[0]), self.preprocess or self._parts[1]

        return Encoder(f"CLIP {self.name}", self.image_fingerprint, self.preprocessing, load)

    def preprocessed(self, given: Preprocess | str | None, images: ImageSet) -> Clip:
        """With the user's `--preprocess`, tried on some of the images."""
        if given is None:
            return self
        tower, own = (
            self.encoder.load()[0],
            from_open_clip(self._parts[1], self._parts[0].visual.preprocess_cfg),
        )
        preprocess = choose_preprocessing(Model(self.name, tower, own), images, given)
        sample = sample_batch(images, preprocess)
        with evaluating(tower, CPU), taking(sample, f"CLIP {self.name}"):
            tower(sample[:1])
            encoder = Encoder.of(tower, preprocess, self.name)
        return replace(
            self,
            image_fingerprint=encoder.fingerprint,
            preprocessing=encoder.preprocessing,
            preprocess=preprocess,
        )

    @cached_property
    def _parts(self) -> tuple[Any, Any, Any]:
        now = _identify(self.name)
        if now.text_fingerprint != self.text_fingerprint or (now != self and not self.preprocess):
            raise ConxpError(f"The weights of {self.name} have changed. Run the command again to use them.")
        return _create(self.name, _stamp(self.name))

    def encode_words(self, words: Sequence[str], templates: Sequence[str]) -> np.ndarray:
        """float32[n, d]: for each word, the mean of its captions' unit embeddings."""
        keys = [digest(word, *templates) for word in words]
        with VectorCache("words-2", self.text_fingerprint, keys) as known:
            missing = {key: word for key, word in zip(keys, words, strict=True) if key not in known.vectors}
            if missing:
                model, _, tokenize = self._parts
                order = sorted(missing, key=lambda key: len(missing[key]))
                step, device = max(1, CAPTIONS_PER_BATCH // len(templates)), encoding_device(self.device)
                with evaluating(model, device), progress.bar("Encoding words", len(order)) as advance:
                    for start in range(0, len(order), step):
                        batch = order[start : start + step]
                        captions = [text.replace("{}", missing[key]) for key in batch for text in templates]
                        units = encode_tokens(model, tokenize(captions).to(device))
                        if not units.isfinite().all():
                            raise ConxpError(f"CLIP {self.name} gives NaN for text. Check its weights.")
                        known.add(batch, units.reshape(len(batch), len(templates), -1).mean(1).cpu().numpy())
                        advance(len(batch))
        return np.stack([known.vectors[key] for key in keys])


class _WholeModel(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Tensor) -> Tensor:
        return self.model.encode_image(batch, normalize=False)


def _image_tower(model: Any) -> torch.nn.Module:
    """In a model that also writes captions, such as CoCa, `visual` alone does not give the embedding."""
    return model.visual if type(model).__name__ in ("CLIP", "CustomTextCLIP") else _WholeModel(model)


def encode_tokens(model: Any, tokens: Tensor) -> Tensor:
    """Unit embeddings. In a causal tower the padding cannot reach the end token, so it is cut off."""
    tower = getattr(model, "text", model)
    pooling = getattr(tower, "text_pool_type", getattr(tower, "pool_type", None))
    mask, positions = getattr(tower, "attn_mask", None), getattr(tower, "positional_embedding", None)
    if (
        pooling != "argmax"
        or mask is None
        or positions is None
        or getattr(tower, "cls_emb", None) is not None
    ):
        return model.encode_text(tokens, normalize=True)
    length = int(tokens.argmax(1).max()) + 1
    try:
        tower.attn_mask = mask[:length, :length]
        tower.positional_embedding = torch.nn.Parameter(positions[:length], requires_grad=False)
        return model.encode_text(tokens[:, :length], normalize=True)
    finally:
        tower.attn_mask, tower.positional_embedding = mask, positions


def load_clip(name: str = DEFAULT_CLIP) -> Clip:
    """Instant after a model's first use, when its fingerprints were noted down."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        noted = json.loads(_note(name).read_bytes())
        if noted["checksum"] == digest(noted["clip"]).hex():
            return Clip(**noted["clip"])
    return _identify(name)


def _identify(name: str) -> Clip:
    model, preprocess, _ = _create(name, _stamp(name))
    encoder = Encoder.of(_image_tower(model), preprocess, name)
    scale = float(model.logit_scale.detach().exp())
    if not np.isfinite(scale):
        raise ConxpError(f"CLIP {name} has NaN or infinity as its logit scale. Check its weights.")
    with evaluating(model, CPU):  # another thread may be in `encode_tokens`
        fields = vars(Clip(name, encoder.fingerprint, fingerprint(model), encoder.preprocessing, scale))
    write_cached(_note(name), json.dumps({"clip": fields, "checksum": digest(fields).hex()}).encode())
    return Clip(**fields)


def _note(name: str) -> Path:
    libraries = [version(library) for library in ("open_clip_torch", "torch", "torchvision", "pillow")]
    return cache_folder() / "clip" / f"{digest(name, _stamp(name), libraries).hex()[:32]}.json"


def _split(name: str) -> tuple[str, str | None]:
    if name.startswith(("hf-hub:", "local-dir:")):
        return name, None
    architecture, _, weights = name.partition("/")
    if not weights:
        raise ConxpError(f"Name a CLIP model with its weights, as in {DEFAULT_CLIP}, not just {name!r}.")
    return architecture, weights


def _stamp(name: str) -> str:
    """Changes when weights on this disk do. Published ones are checked whenever they load."""
    path = Path(_split(name)[1] or name.removeprefix("local-dir:"))
    files = sorted(path.iterdir()) if path.is_dir() else [path] * path.exists()
    # A copy may keep the time of the last write, and on Windows `ctime` is the time of creation.
    changes = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns")
    return repr([(str(file.resolve()), changes(file.stat())) for file in files])


def _as_trained(architecture: str, began_as: str, weights: str) -> dict[str, Any]:
    """open_clip's options for the activation and the preprocessing, neither of which a file records."""
    import open_clip

    def options(tag: str) -> dict[str, Any]:
        config = open_clip.get_pretrained_cfg(architecture, tag)
        steps = {f"image_{key}": config.get(key) for key in ("mean", "std", "interpolation", "resize_mode")}
        return steps | {
            "force_quick_gelu": bool(config.get("quick_gelu")) and "quickgelu" not in architecture
        }

    if architecture not in open_clip.list_models():
        raise ConxpError(
            f"open_clip has no model {architecture!r}; see open_clip.list_pretrained(). For a classifier "
            f"on Hugging Face, give hf:{architecture}/{weights}."
        )
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    if open_clip.get_pretrained_cfg(architecture, weights):
        return options(weights)
    if not Path(weights).is_file():
        raise ConxpError(
            f"{weights!r} is neither a file nor one of the weights of {architecture}: {', '.join(tags)}."
        )
    if began_as in (*tags, FROM_SCRATCH):
        return options(began_as)
    first, *others = map(options, tags or [FROM_SCRATCH])
    if began_as or first["force_quick_gelu"] or any(other != first for other in others):
        raise ConxpError(
            f"{weights} does not record its activation (GELU or QuickGELU) or its preprocessing, and these "
            f"differ among the weights of {architecture}. Give {architecture}.TAG/{weights}, where TAG is "
            f"{FROM_SCRATCH} for open_clip's defaults, or the weights that it began from: {', '.join(tags)}."
        )
    return first


class _WithoutRandomWeights(TorchFunctionMode):
    """Drawing them takes half of the time to load a model, and its own then replace every one."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.nn.init.kaiming_uniform_, torch.nn.init.normal_):
            return kwargs["tensor"]
        return func(*args, **(kwargs or {}))


@cache
def _create(name: str, stamp: str) -> tuple[Any, Any, Any]:
    progress.note(f"Loading CLIP {name}")
    import open_clip

    cap_hub_timeout()
    architecture, weights = _split(name)
    options = {}
    if weights:
        architecture, _, began_as = architecture.partition(".")
        options = _as_trained(architecture, began_as, weights)
    try:
        with unlogged(), _WithoutRandomWeights():
            model, _, preprocess = open_clip.create_model_and_transforms(
                architecture, weights, require_pretrained=True, **options
            )
            return model.eval(), preprocess, open_clip.get_tokenizer(architecture)
    except Exception as error:  # the hub, torch and open_clip each raise their own
        on_disk = name.startswith("local-dir:") or (weights and Path(weights).is_file())
        remedy = (
            "The checkpoint must be whole, and fit the architecture."
            if on_disk
            else "Its first use downloads the weights from huggingface.co and needs a network."
        )
        cause = " ".join(str(error).split())[:300]
        raise ConxpError(f"Cannot load CLIP {name}. {remedy} The cause: {cause}") from error
