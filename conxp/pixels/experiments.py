"""Giving a concept to pictures that lack it, beside a control, to see what the model makes of that."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from conxp.concepts.words import unit
from conxp.data.images import UNLABELLED
from conxp.models.subject import Subject
from conxp.oracles.presence import Trait
from conxp.pixels import edits, looks
from conxp.pixels.edits import SIDE, Picture
from conxp.pixels.lab import Lab
from conxp.pixels.maps import Finder

DONORS, TRIED, NAMED, KEPT = 14, 3, 8, 8
"""Pictures that lend their regions, that each edit is tried on, that CLIP sees, and that the run keeps."""
RECIPIENTS, FEWEST_RECIPIENTS, MEASURED = 30, 8, 40
CARRIED = 0.35
"""An edit carries the concept if the features then read this much more of it."""
SMALL = 0.3
"""A region of up to this share of the picture is a place. A larger one holds too much else to trust."""
WIDER = 16
MAP_SIDE, KEPT_SIDE = 56, 160
MANNERS = {
    "paste": ("pasted onto", "a control patch"),
    "background": ("put around", "a control background"),
    "grain": ("laid over", "a control overlay"),
    "overlay": ("laid over", "a control overlay"),
    "tone": ("applied to", "a control edit"),
    "look": ("applied to", "a control edit"),
    "own": ("applied to", "saving them again"),
}

Change = Callable[[Picture, int], Picture]
"""Edits the picture that comes at this place among the recipients."""


class Cast(NamedTuple):
    """The rows that take part."""

    having: np.ndarray
    """The first ones are the donors."""
    controls: np.ndarray
    """For each donor, an image without the concept, of its class where there is one."""
    lacking: np.ndarray
    recipients: np.ndarray


class Edit(NamedTuple):
    manner: str
    change: Change
    control: Change
    names: tuple[str, ...] = ()
    trust: float = 1.0


@dataclass(frozen=True, eq=False)
class Experiment:
    """Nothing in it depends on the head."""

    manner: str
    """A key of MANNERS: the edit that carried the concept best."""
    carried: float
    names: tuple[str, ...]
    """What the pixels' own measures call it, if anything."""
    in_clip: np.ndarray
    """The difference that it makes to CLIP, in the edits and in its crops. A word has none."""
    crop_in_clip: np.ndarray
    """The mean of its crops' embeddings, if the place is `small`."""
    small: bool
    finder: Finder | None
    donors: tuple[bytes, ...]
    """The keys of some images that have it."""
    sizes: np.ndarray
    maps: np.ndarray
    crops: tuple[bytes, ...]
    """For each of those, its size, its map, and a JPEG of the place."""
    features: np.ndarray | None = None
    """[3, n, d]: the recipients as they were, with the concept, and with the control. None if not tried."""
    examples: tuple[tuple[bytes, ...], ...] = ()
    """The same three as JPEGs, for the first recipients."""

    @property
    def carries(self) -> bool:
        return self.features is not None or self.carried >= CARRIED

    @property
    def has_place(self) -> bool:
        return self.manner not in ("tone", "look") or not self.carries

    @property
    def lends(self) -> bool:
        """The edit brings along some of the donor, which the control's takes off again."""
        return self.manner in ("paste", "background", "grain")

    @property
    def pairs(self) -> np.ndarray:
        """[n, d]: what the concept adds to each recipient, at no more than its usual strength."""
        assert self.features is not None
        return (self.features[1] - self.features[2 * self.lends]) / max(self.carried, 1)


def cast_for(
    subject: Subject,
    trait: Trait,
    toward: int | None,
    recipients: int = RECIPIENTS,
    *,
    among: np.ndarray | None = None,
    having: np.ndarray | None = None,
) -> Cast | None:
    """From one fixed order of the images, so that a run's experiments share most of their recipients.

    `among` limits the images that take part, and `having` gives examples in place of the run's own.
    """
    readings, held = trait.read(subject.features), subject.images.held_out
    classes = np.where(subject.labels == UNLABELLED, subject.predictions, subject.labels)
    order = np.lexsort((np.random.default_rng(0).random(len(held)), ~held))
    order = order if among is None else order[among[order]]
    own, lacking = order[readings[order] > trait.threshold], order[readings[order] < trait.threshold]
    if len(own) and len(lacking):  # the clearer ones on each side, as a few of the others are misread
        unclear = 0.15 if trait.sharpness else 0.5
        own = own[readings[own] >= np.quantile(readings[own], unclear, method="lower")]
        lacking = lacking[readings[lacking] <= np.quantile(readings[lacking], 1 - unclear, method="higher")]
    if trait.sharpness and len(foreign := own[classes[own] != toward]) >= DONORS:
        own = foreign  # these bring none of the class along
    others = lacking[(classes[lacking] != toward) & (subject.predictions[lacking] != toward)]
    if toward is None and len(subject.classes) == 2:  # the answers take turns, or a rare one has no say
        second = subject.predictions[others] == 1
        others = others[np.argsort(np.where(second, second.cumsum(), (~second).cumsum()), kind="stable")]
    alike = (
        [lacking[classes[lacking] == classes[donor]] for donor in own[:DONORS]]
        if having is None
        else [own[:0]] * DONORS
    )
    having = own if having is None else having
    if len(having) < 3 or len(others) < FEWEST_RECIPIENTS:
        return None
    controls = [
        rows[i % len(rows)] if len(rows) >= 3 else others[-1 - i % len(others)]
        for i, rows in enumerate(alike)
    ]
    return Cast(having[:MEASURED], np.array(controls), lacking[: 2 * MEASURED], others[:recipients])


def experiment(
    lab: Lab,
    trait: Trait,
    cast: Cast,
    to_clip: Callable[[Sequence[Picture]], np.ndarray] | None = None,
    worthwhile: Callable[[Experiment], bool] = lambda found: True,
    own: edits.Edit | None = None,
) -> Experiment:
    """Finds the place and the edit, and makes the full test if `worthwhile`. `own` is the user's edit."""
    maps, finder = lab.locate(trait, cast.having[:DONORS], cast.recipients)
    regions = [ndimage.binary_dilation(each >= 0.5 * each.max(), iterations=6) for each in maps]
    donors, controls = (lab.pictures(rows[: len(maps)]) for rows in (cast.having, cast.controls))
    recipients, plain = lab.pictures(cast.recipients), lab.plain(cast.recipients).features
    small = bool(np.mean(regions) <= SMALL)
    plainly = lab.plain(cast.having[:DONORS]).features.mean(0) - plain.mean(0)
    # The plain difference holds the donors' class too, which a background would bring along.
    wanted = unit(plainly if trait.tied or not trait.sharpness else trait.pattern)

    def tried(edit: Edit) -> tuple[float, float, Edit]:
        shift = (lab.see(_changed(edit.change, recipients[:TRIED])).features - plain[:TRIED]).mean(0)
        carried = float(shift @ trait.reader)
        return edit.trust * np.clip(carried, 0, 1) * max(unit(shift) @ wanted, 0.05), carried, edit

    candidates = _candidates(lab, trait, cast, donors, controls, regions, small)
    candidates = [Edit("own", lambda p, _: own(p), lambda p, _: looks.saved_again(p))] if own else candidates
    trials = [*map(tried, candidates)]
    _, carried, edit = max(trials, key=lambda trial: trial[0])
    # A frame is one, even where pasting copies it better.
    frames = (it.names for _, share, it in trials if it.manner == "overlay" and share >= CARRIED)
    edit = edit._replace(names=edit.names or next(frames, ()))
    if edit.manner == "background" and carried >= CARRIED:
        maps, finder = lab.around(cast.having[:DONORS], cast.recipients)
    small &= edit.manner in ("paste", "overlay", "own") and not edit.names
    boxes = [
        _around_peak(each, region) if small else (0, 0, 1, 1)
        for each, region in zip(maps, regions, strict=False)
    ]
    crops = [[*map(_cropped, of[:NAMED], boxes, strict=False)] for of in (donors, controls)]
    in_clip = crop_in_clip = np.zeros(0)
    if to_clip and trait.sharpness and (carried >= CARRIED or own):  # a word has its name already
        sides = [_changed(change, recipients[:NAMED]) for change in (edit.change, edit.control)]
        sides += crops * small
        embeddings = np.split(to_clip([*chain(*sides)]), np.cumsum([*map(len, sides)])[:-1])
        edited, control, *cropped = (each.mean(0) for each in embeddings)
        in_clip, crop_in_clip = unit(edited - control) * (carried >= CARRIED), edited
        if small:
            in_clip, crop_in_clip = in_clip + 1.5 * unit(cropped[0] - cropped[1]), cropped[0]
    found = Experiment(
        edit.manner,
        carried,
        edit.names,
        in_clip,
        crop_in_clip,
        small,
        finder,
        tuple(lab.key(row) for row in cast.having[: len(maps)][:KEPT]),
        np.array([lab.size(row) for row in cast.having[: len(maps)][:KEPT]]),
        np.array([edits.stretched(each, (MAP_SIDE, MAP_SIDE)) for each in maps[:KEPT]]),
        tuple(map(_jpeg, crops[0][:KEPT])),
    )
    if (carried < CARRIED and not own) or not worthwhile(found):
        return found
    changed = [_changed(change, recipients) for change in (edit.change, edit.control)]
    features = np.stack([plain, *(lab.see(pictures).features for pictures in changed)])
    examples = tuple(
        tuple(map(_jpeg, three)) for three in zip(recipients[: 2 * KEPT], *changed, strict=False)
    )
    carried = float((features[1] - plain).mean(0) @ trait.reader)
    return replace(found, carried=carried, features=features, examples=examples)


def _candidates(
    lab: Lab,
    trait: Trait,
    cast: Cast,
    donors: list[Picture],
    controls: list[Picture],
    regions: list[np.ndarray],
    small: bool,
) -> list[Edit]:
    """The edits that might carry it. A plain look is tried only if the pixels' measures show it."""

    def lending(
        manner: str, edit: Callable[..., Picture], trust: float, places: list[np.ndarray] = regions
    ) -> Edit:
        change, control = (
            lambda picture, i, of=of: edit(picture, of[i % len(of)], places[i % len(of)])
            for of in (donors, controls)
        )
        return Edit(manner, change, control, (), trust)

    def fitted(manner: str, fit: Callable[..., edits.Edit], names: tuple[str, ...], trust: float) -> Edit:
        change, control = fit(having, lacking[::2]), cache(lambda: fit(lacking[1::2], lacking[::2]))
        return Edit(manner, lambda p, _: change(p), lambda p, _: control()(p), names, trust)

    def grain_of(of: list[Picture]) -> Change:
        grain = cache(lambda i: edits.grain(of[i]))
        return lambda picture, i: grain(i % len(of))(picture)

    def share(look: edits.Edit, count: int) -> float:
        rows = cast.lacking[:count]
        return looks.accounts_for(lambda: (lab.measures(rows, look) - lab.measures(rows)).mean(0), *measured)

    having, lacking = lab.squares(cast.having), lab.squares(cast.lacking)
    measured = lab.measures(cast.having), lab.measures(cast.lacking)
    found = [
        lending("paste", edits.pasted, 1.25 if small else 0.8),
        lending("background", lambda p, donor, _: edits.pasted(p, donor, edits.surroundings()), 0.65),
    ]
    if small:  # a map may miss a mark's ends or corners
        wider = [ndimage.distance_transform_edt(~region) <= WIDER for region in regions]
        found.append(lending("paste", edits.pasted, 1.1, wider))
    if share(edits.tone(having, lacking), 6) >= 0.4:
        found.append(fitted("tone", edits.tone, looks.name_tone(*measured), 1.25))
    if not trait.sharpness:  # a word is a thing or a colour, and keeps its meaning only in those edits
        return found
    grain = Edit("grain", grain_of(donors), grain_of(controls))
    frame = looks.name_frame(having, lacking)
    found += [grain, fitted("overlay", edits.overlay, frame, 1.5 if frame else 1)]
    for name, strengths in looks.DEGRADATIONS.items():
        shares = [share(look, 4) for look in strengths]
        if max(shares) >= 0.6:
            look = strengths[int(np.argmax(shares))]
            change: Change = lambda p, _, look=look: look(p)  # type: ignore[misc]  # noqa: E731
            found.append(Edit("look", change, grain.control, (name,), 1.15))
    return found


def _changed(change: Change, pictures: Sequence[Picture]) -> list[Picture]:
    return [change(picture, place) for place, picture in enumerate(pictures)]


def _around_peak(heat: np.ndarray, region: np.ndarray) -> tuple[float, ...]:
    parts, _ = ndimage.label(region)
    places = np.argwhere(parts == parts.flat[heat.argmax()])[:, ::-1] / SIDE
    half = min(max(np.ptp(places, axis=0).max(), 0.22), 1) / 2
    middle = np.clip((places.min(0) + places.max(0)) / 2, half, 1 - half)
    return (*(middle - half), *(middle + half))


def _cropped(picture: Picture, box: Sequence[float]) -> Picture:
    return picture.resize((SIDE, SIDE), box=tuple(np.clip(box, 0, 1) * (2 * picture.size)))


def _jpeg(picture: Picture) -> bytes:
    picture = picture.copy()
    picture.thumbnail((KEPT_SIDE, KEPT_SIDE), Image.Resampling.LANCZOS)
    picture.info.clear()
    picture.save(file := io.BytesIO(), "JPEG", quality=82)
    return file.getvalue()
