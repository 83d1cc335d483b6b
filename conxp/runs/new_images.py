"""New images against a saved run, whose centre, statistics, map and order of words stay as they were."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from conxp.concepts.words import unit
from conxp.data.classes import find_class
from conxp.data.images import ImageSet
from conxp.data.sources import load_images
from conxp.errors import ConxpError
from conxp.models.clip import DEFAULT_CLIP, load_clip
from conxp.models.embedding import embed
from conxp.models.encoders import Encoder
from conxp.models.loading.libraries import runs_code
from conxp.models.own_model import Source, open_model
from conxp.models.subject import Subject, predict
from conxp.oracles.logits import Head
from conxp.runs.preparation import Inputs, report_files
from conxp.runs.run import Run

COMPARED = 256  # saved images on which a head that is loaded again must give the saved predictions


def with_new_images(run: Run, inputs: Inputs, settings: dict[str, Any]) -> Run:
    """The run with these images in place of its own, and no behaviours yet."""
    old, source = run.subject, inputs.source
    if run.settings.paper:
        raise ConxpError(
            "A run made with --paper does not keep the centre or the map that new images need. Make the run "
            "again without --paper, or with these images among its own."
        )
    fixed = {
        name: getattr(inputs, name) for name in ("reference", "classes", "names", "prompts", "templates")
    }
    fixed |= {"features": source.features} | {name: settings.get(name) or None for name in ("paper", "order")}
    fixed["clip"] = None if inputs.clip in (DEFAULT_CLIP, old.about["clip"], source.model) else inputs.clip
    fixed["size"] = settings.get("size") if run.pool.exact else None
    if given := [name for name, value in fixed.items() if value is not None]:
        raise ConxpError(f"The saved run decides {given[0]}, so --from does not take it.")
    if (settings.get("size") or 0) > len(run.order):
        raise ConxpError(
            f"The saved run keeps only {len(run.order):,} words in order. Give a smaller --size."
        )

    images = load_images(inputs.images, old.images.white)
    encoder, head = reopen_model(old, source, images)
    images, features = embed(images, encoder, device=inputs.device)
    report_files(images)
    features = features if "source" in old.about else unit(features).astype(np.float32)
    outputs = tuple(find_class(name, old.spellings) for name in images.classes)
    subject = replace(
        old,
        images=images,
        features=features,
        head=head,
        outputs=outputs,
        predictions=predict(head, features),
        extra_reference=old.reference(),
        outside_reference=True,
        clip_embeddings=None,
        device=inputs.device,
    )
    return replace(run, subject=subject, settings=replace(run.settings, **settings), behaviors=())


def reopen_model(old: Subject, given: Source, images: ImageSet) -> tuple[Encoder, Head]:
    """The run's own model again, or a refusal if it is another."""
    encoder, head = _halves(old, given, images)
    if encoder.fingerprint != old.about.get("fingerprint"):
        raise ConxpError(
            f"This is not the model of the run, {old.about['model']}: its weights or its preprocessing "
            "differ. Give the same --model, --weights and --preprocess, or make a new run."
        )
    return encoder, head


def _halves(old: Subject, given: Source, images: ImageSet) -> tuple[Encoder, Head]:
    if "features" not in old.about:
        if unfit := given.own_options if given.is_zero_shot else ["model"]:
            raise ConxpError(f"The run is of zero-shot CLIP, so it takes no --{unfit[0]}.")
        if given.preprocess is None and ":" in old.about.get("preprocess", ""):
            raise ConxpError(
                f"A saved run imports no code. Give --preprocess {old.about['preprocess']} again."
            )
        clip = load_clip(
            old.about["clip"] if given.model in (None, "clip") else given.model.removeprefix("clip:")
        )
        return clip.preprocessed(given.preprocess or old.about.get("preprocess"), images).encoder, old.head
    if "source" not in old.about:
        raise ConxpError("The run was made from features alone, so there is no encoder for new images.")

    saved = dict(old.about["source"])
    # Importing is running code, which a file must never bring about.
    if given.model is None and (not saved["model"] or runs_code(saved["model"])):
        raise ConxpError(
            f"A saved run imports no code. Name its model again: --model {saved['model'] or 'NAME'}."
        )
    if given.preprocess is None and ":" in (saved["preprocess"] or ""):
        raise ConxpError(f"A saved run imports no code. Give --preprocess {saved['preprocess']} again.")
    if isinstance(given.model, torch.nn.Module):
        saved["weights"] = None
    source = Source(**{name: getattr(given, name) or value for name, value in saved.items()})
    _, encoder, head, _ = open_model(source, images)
    if head is None or old.centered:  # the paper's head includes the way back from CLIP
        return encoder, old.head
    step = max(1, len(old.features) // COMPARED)
    if encoder.fingerprint == old.about["fingerprint"] and not _same(head, old, step):
        raise ConxpError(f"The head has changed since the run of {old.about['model']}. Make a new run.")
    return encoder, head


def _same(head: Head, old: Subject, step: int) -> bool:
    if isinstance(old.head, torch.nn.Module):
        sample = torch.tensor(old.features[::step]).double()
        ours, theirs = head(sample.clone()), old.head(sample.clone())
        return ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-9, atol=1e-12)
    return bool((predict(head, old.features[::step]) == old.predictions[::step]).all())
