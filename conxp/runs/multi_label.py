"""The run of a multi-label model: an ordinary run of two classes for each output that was explained."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from conxp.behaviors.cells import Behavior
from conxp.data.classes import find_class
from conxp.errors import ConxpError
from conxp.models.answers.thresholds import with_both_sides
from conxp.models.subject import Subject
from conxp.runs import sentences
from conxp.runs.run import ExplainedBehavior, Run
from conxp.runs.storage.folders import OUTPUTS
from conxp.wording import abridged, plural

CELLS = {"false alarms": (0, 1), "misses": (1, 0), "hits": (1, 1), "correct rejections": (0, 0)}
"""By label and answer."""
SHARED = ("eraser", "method", "paper", "images", "folder")


@dataclass(frozen=True, eq=False, repr=False)
class MultiLabelRun(Run):
    """Its subject is the whole model. Its causes and behaviours are those of all its outputs."""

    outputs: Mapping[str, Run] = field(default_factory=dict)

    @classmethod
    def of(cls, whole: Subject, parts: Sequence[Run]) -> MultiLabelRun:
        causes = sorted(
            (cause for part in parts for cause in part.causes),
            key=lambda c: (-len(c.mistakes), not sentences.is_shortcut(c), c.evidence, -len(c.changed)),
        )
        behaviors = tuple(behavior for part in parts for behavior in part.behaviors)
        outputs = {part.subject.classes[1]: part for part in parts}
        pool, order, settings = parts[0].pool, parts[0].order, parts[0].settings
        return cls(whole, pool, order, settings, behaviors, causes=tuple(causes), outputs=outputs)

    @property
    def parts(self) -> tuple[Run, ...]:
        return tuple(self.outputs.values())

    def output(self, name: str) -> Run:
        """By any spelling of "X" or "no X"."""
        name = self.subject.classes[find_class(name, with_both_sides(self.subject.spellings))]
        if name not in self.outputs:
            raise ConxpError(
                f"The run explains {abridged([*self.outputs])}, and not {name}. Make one with --outputs."
            )
        return self.outputs[name]

    def owner(self, behavior: Behavior) -> Run:
        part = next((part for part in self.parts if behavior in part.behaviors), None) or self.single()
        device = self.subject.device
        return (
            part
            if part.subject.device == device
            else replace(part, subject=replace(part.subject, device=device))
        )

    def single(self) -> NoReturn:
        name, part = next(iter(self.outputs.items()))
        raise ConxpError(
            f"This takes one output of a multi-label run. Give its folder, such as "
            f"RUN/{folder_of(part.subject)}, "
            f"or in Python, run.outputs[{name!r}]."
        )

    def behavior(self, label: str | None = None, predicted: str | None = None) -> ExplainedBehavior:
        """The hits of X are ("X", "X"), its misses ("X", "no X") and its false alarms ("no X", "X")."""
        return self.output(label or predicted or "").behavior(label, predicted)

    def oracles(self, behavior: ExplainedBehavior, rows: Any = None) -> Any:
        return self.owner(behavior).oracles(behavior, rows)

    def strengths(self, behavior: ExplainedBehavior, rows: Any = None) -> np.ndarray:
        return self.owner(behavior).strengths(behavior, rows)

    def explain(self, behavior: Any, vocabulary: Any = None, **changes: Any) -> ExplainedBehavior:
        part = self.owner(behavior) if isinstance(behavior, Behavior) else self.single()
        return part.explain(behavior, vocabulary, **changes)

    def _of_one_output(self, *given: Any, **named: Any) -> NoReturn:
        self.single()

    behavior_of = select_behaviors = select_vocabulary = where = _of_one_output

    def summary(self) -> dict[str, Any]:
        return _summary(self)


def folder_of(subject: Subject) -> str:
    """Where one output's run is, within the folder of the whole."""
    name = "-".join([str(subject.output), *re.findall("[a-z0-9]+", subject.classes[1].lower())])
    return f"{OUTPUTS}/{name[:40]}"


def tallies(whole: Subject) -> dict[str, np.ndarray]:
    """For each of CELLS, each output's held-out images."""
    labels, answers = whole.labels[whole.judged], whole.predictions[whole.judged]
    return {name: ((labels == y) & (answers == p)).sum(0) for name, (y, p) in CELLS.items()}


def worst_first(whole: Subject) -> list[int]:
    """The outputs by their mistakes, and then by how often they say yes."""
    counts = tallies(whole)
    return np.lexsort((-whole.predictions.sum(0), -counts["false alarms"] - counts["misses"])).tolist()


def _summary(run: MultiLabelRun) -> dict[str, Any]:
    whole, parts = run.subject, {name: part.summary() for name, part in run.outputs.items()}
    (right, judged), counts = whole.accuracy, tallies(whole)
    causes = {
        cause: _led_by(name, said) | {"output": name, "other_label": cause.other_label}
        for name, part in run.outputs.items()
        for cause, said in zip(part.causes, parts[name]["causes"], strict=True)
    }
    outputs = [
        {
            "name": (name := whole.classes[output]),
            "threshold": whole.thresholds[output],
            "yes": int(whole.predictions[:, output].sum()),
            **{cell.replace(" ", "_"): int(of[output]) for cell, of in counts.items()},
            "folder": folder_of(run.outputs[name].subject) if name in parts else None,
            **{
                key: parts[name][key] if name in parts else None
                for key in ("no_clear_cause", "other_mistakes", "advice")
            },
        }
        for output in worst_first(whole)
    ]
    # Copies of training images are the same for every output, and are told once.
    advice = {
        f"{name}: " * (not said.startswith("For ")) + said: None
        for name, part in reversed(parts.items())
        for said in part["advice"]["said"]
    }
    unclear = [name for name, part in parts.items() if part["no_clear_cause"]]
    return {
        **whole.about,
        **{key: next(iter(parts.values()))[key] for key in SHARED},
        "multi_label": True,
        "classes": list(whole.classes),
        "accuracy": right / judged if judged else None,
        "right": right,
        "judged": judged,
        "said": _overview(run),
        "skipped": dict(whole.images.skipped),
        "conflicts": [list(names) for names in whole.images.conflicts()],
        "outputs": outputs,
        "causes": [causes[cause] for cause in run.causes],
        "no_clear_cause": f"No clear cause for {'the mistakes of ' * (right < judged)}{abridged(unclear)}."
        if unclear
        else None,
        "other_mistakes": None,
        "advice": {"said": [*advice]},
        "behaviors": [
            entry | {"output": name} for name, part in parts.items() for entry in part["behaviors"]
        ],
    }


def _led_by(name: str, cause: dict[str, Any]) -> dict[str, Any]:
    return cause | {"said": cause["said"] | {"finding": f"{name}: {cause['said']['finding']}"}}


def _overview(run: MultiLabelRun) -> dict[str, str | None]:
    whole, (right, judged) = run.subject, run.subject.accuracy
    total, explained = len(whole.classes), len(run.outputs)
    held = f" {judged:,} are held out to judge the model by." * (0 < judged < len(whole.images))
    return {
        "images": f"{plural(len(whole.images), 'image')}, and {total:,} outputs that each say yes or "
        f"no.{held}",
        "accuracy": f"Every answer is right on {right:,} of {plural(judged, 'image')}." if judged else None,
        "outputs": f"The run explains {explained} of the outputs. --outputs chooses others."
        if explained < total
        else None,
    }
