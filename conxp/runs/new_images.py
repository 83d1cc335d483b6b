"""New images against a saved run, whose centre, statistics, map and order of words stay as they were."""

from dataclasses import replace
from typing import Any

import torch

from conxp.data.classes import find_class, without_negatives
from conxp.errors import ConxpError
from conxp.models.answers.multi_label import marks_for
from conxp.models.answers.thresholds import all_logits, one_output, say_yes
from conxp.models.clip import DEFAULT_CLIP
from conxp.models.embedding import embed
from conxp.models.reopening import adapter, reopened
from conxp.models.subject import Subject, predict
from conxp.runs.preparing.preparation import Inputs, report_files
from conxp.runs.run import Run


def with_new_images(run: Run, inputs: Inputs, settings: dict[str, Any]) -> Run:
    """The run with these images in place of its own, and no behaviours yet."""
    old, source = run.subject, inputs.source
    fixed = {
        name: getattr(inputs, name) for name in ("reference", "classes", "names", "prompts", "templates")
    }
    fixed |= {"features": source.features, "threshold": source.threshold}
    fixed |= {name: settings.get(name) or None for name in ("paper", "order")}
    fixed["clip"] = None if inputs.clip in (DEFAULT_CLIP, old.clip, source.model) else inputs.clip
    fixed["size"] = settings.get("size") if run.pool.exact else None
    if given := [name for name, value in fixed.items() if value is not None]:
        raise ConxpError(f"The saved run decides {given[0]}, so --from does not take it.")
    if (settings.get("size") or 0) > len(run.order) and run.found is None:
        raise ConxpError(
            f"The saved run keeps only {len(run.order):,} words in order. Give a smaller --size."
        )

    subject = _on_images(old.whole or old, inputs)
    return with_subject(run, one_output(subject, old.output) if old.whole else subject, settings)


def with_subject(run: Run, subject: Subject, settings: dict[str, Any]) -> Run:
    if run.found is not None:
        run = replace(run, found=run.found.take(range(len(run.found))[: settings.get("size")]))
    return replace(run, subject=subject, settings=run.settings.changed(**settings), behaviors=())


def _on_images(old: Subject, inputs: Inputs) -> Subject:
    images = inputs.load(old.images.white)
    if old.thresholds:
        images = marks_for(images, old.spellings, old.classes)
    elif images.multi_label:
        raise ConxpError("These images have several labels each, and the run's model chooses one class.")
    else:
        images = without_negatives(images, but=old.spellings)
    old = reopened(old, inputs.source, images)
    assert old.classifier.encoder
    images, raw = embed(images, old.classifier.encoder, device=inputs.device)
    report_files(images)
    features = adapter(old)(torch.tensor(raw)).numpy()
    if old.thresholds:
        predictions = say_yes(all_logits(old.head, features), old.thresholds)
    else:
        predictions = predict(old.own_head, raw) if old.own_head else predict(old.head, features)
    return replace(
        old,
        images=images,
        features=features,
        outputs=tuple(find_class(name, old.spellings) for name in images.classes),
        predictions=predictions,
        extra_reference=old.reference(),
        outside_reference=True,
        clip_embeddings=None,
        device=inputs.device,
    )
