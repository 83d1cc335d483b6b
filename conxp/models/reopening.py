"""A run's own model again, and the way from an image that it has never seen to its features."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from conxp.data.images import ImageSet
from conxp.errors import ConxpError
from conxp.models.classifier import SAVED, Source
from conxp.models.clip import load_clip
from conxp.models.encoders import Encoder
from conxp.models.loading.libraries import runs_code
from conxp.models.own_model import open_model
from conxp.models.subject import Subject, predict
from conxp.oracles.logits import Head

COMPARED = 256  # saved images on which a head that is loaded again must give the saved predictions


class Unit(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=1)


def adapter(subject: Subject) -> nn.Module:
    """From the encoder's output to the run's features, in float32."""
    unit = [Unit()] * (subject.classifier.kind == "zero-shot")
    if not subject.centered:
        return nn.Sequential(nn.Flatten(), *unit)
    if subject.entry is None:
        raise ConxpError("This --paper run does not keep its map to CLIP. Run `conxp explain` again.")
    entry = nn.Linear(subject.entry.in_features, subject.entry.out_features).requires_grad_(False)
    entry.load_state_dict(subject.entry.state_dict())
    return nn.Sequential(nn.Flatten(), *unit, entry, *unit)


def reopened(old: Subject, given: Source | None = None, images: ImageSet | None = None) -> Subject:
    """With its encoder at hand, or a refusal if the model is another. `images` are those it will be fed."""
    given, was = given or Source(), old.classifier
    if was.encoder and not any(getattr(given, name) for name in SAVED) and images is None:
        return old
    if old.whole:
        whole = reopened(old.whole, given, images)
        return replace(old, classifier=whole.classifier, whole=whole)
    if was.kind == "features":
        raise ConxpError("The run was made from features alone, so there is no encoder for new images.")
    source = Source(**{name: getattr(given, name) or getattr(was.source, name) for name in SAVED})
    # Importing is running code, which a file must never bring about.
    if given.preprocess is None and ":" in str(source.preprocess or ""):
        raise ConxpError(f"A saved run imports no code. Give --preprocess {source.preprocess} again.")
    head, images = None, old.images if images is None else images
    if was.kind == "zero-shot":
        if unfit := given.own_options if given.is_zero_shot else ["model"]:
            raise ConxpError(f"The run is of zero-shot CLIP, so it takes no --{unfit[0]}.")
        clip = load_clip(given.clip or old.clip).preprocessed(source.preprocess, images)
        now = replace(was, encoder=clip.encoder, fingerprint=clip.image_fingerprint)
    elif given.model is None and (not source.model or runs_code(source.model)):
        raise ConxpError(
            f"A saved run imports no code. Name its model again: --model {source.model or 'NAME'}."
        )
    else:
        now, head, _ = open_model(
            replace(source, weights=None) if isinstance(given.model, nn.Module) else source,
            images,
            len(old.images.classes),
        )
    if now.fingerprint != was.fingerprint:
        raise ConxpError(
            f"This is not the model of the run, {was.title}: its weights or its preprocessing "
            "differ. Give the same --model, --weights and --preprocess, or make a new run."
        )
    subject = replace(old, classifier=replace(was, encoder=now.encoder, model=now.model))
    if head is None:
        return subject
    if old.centered:  # the paper's head includes the way back from CLIP
        return replace(subject, own_head=old.own_head or head)
    if not _same(head, old):
        raise ConxpError(f"The head has changed since the run of {was.title}. Make a new run.")
    return replace(subject, head=head)


def encoder_of(subject: Subject, given: Source | None = None) -> Encoder:
    encoder = reopened(subject, given).classifier.encoder
    assert encoder
    return encoder


def _same(head: Head, old: Subject) -> bool:
    step = max(1, len(old.features) // COMPARED)
    if isinstance(old.head, nn.Module):
        sample = torch.tensor(old.features[::step]).double()
        ours, theirs = head(sample.clone()), old.head(sample.clone())
        return ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-9, atol=1e-12)
    return bool((predict(head, old.features[::step]) == old.predictions[::step]).all())
