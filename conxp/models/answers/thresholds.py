"""A multi-label model's thresholds, and each of its outputs as a choice between two classes."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import logit
from torch import nn

from conxp.data.classes import find_class
from conxp.data.pictures import as_array
from conxp.data.textfiles import names_a_file, read_table
from conxp.errors import ConxpError
from conxp.models.heads import linear_head, two_sided
from conxp.models.subject import ROWS_PER_STEP, Subject
from conxp.oracles.logits import Head

DEFAULT = 0.5
COLUMNS = {"output": ("class", "label", "name"), "threshold": ("thresholds",)}


def read_thresholds(given: Any, spellings: Mapping[str, int], count: int) -> tuple[float, ...]:
    """From one for all; one for each, in order; or some by name, in a mapping, as NAME=0.3 or in a table."""
    pairs: Any = given.items() if hasattr(given, "items") else None
    if isinstance(given, str) and not os.path.isfile(given) and (re.search(r"=|^[\[\s.\d]", given)):
        if "=" in given:
            pairs = [item.rpartition("=")[::2] for item in re.split("[,;]", given) if item.strip()]
        given = re.findall(r"[^\s,;\[\]]+", given)
    elif names_a_file(given):
        pairs = [(row.cells["output"], row.cells["threshold"]) for row in read_table(given, COLUMNS)]
    if pairs is not None:
        named: dict[int, float] = {}
        for name, value in pairs:
            if named.setdefault(find_class(str(name).strip(), spellings), _chance(value)) != _chance(value):
                raise ConxpError(f"{name!r} is given two thresholds. Keep one.")
        return tuple(named.get(output, DEFAULT) for output in range(count))
    values = [*map(_chance, as_array(DEFAULT if given is None else given).ravel().tolist())]
    if len(values) not in (1, count):
        raise ConxpError(
            f"There are {len(values)} thresholds for {count} outputs. Give one for all, one for each, or "
            "some "
            "by name, as in NAME=0.3."
        )
    return tuple(values * (count // len(values)))


def _chance(value: Any) -> float:
    with suppress(TypeError, ValueError):
        if 0 < (number := float(value.replace(",", ".") if isinstance(value, str) else value)) < 1:
            return number
    raise ConxpError(
        f"A threshold is a number between 0 and 1, such as 0.3, after the sigmoid. Not {value!r}."
    )


def last_of(head: Head) -> tuple[list[nn.Module], nn.Linear]:
    """The layers before the last, and the last."""
    *before, last = list(head) if type(head) is nn.Sequential else [head]
    if type(last) is not nn.Linear:
        raise ConxpError(
            "A multi-label model's head must end in a linear layer, with or without a sigmoid. Leave out "
            "--layer, or with features, give the head as an nn.Linear or an nn.Sequential."
        )
    return before, last  # type: ignore[return-value]


def all_logits(head: Head, features: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return torch.cat(
            [head(step.double()) for step in torch.tensor(features).split(ROWS_PER_STEP)]
        ).numpy()


def say_yes(logits: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    """int8[N, K]: 1 where the sigmoid is above the threshold."""
    return (logits > logit(thresholds)).astype(np.int8)


def sides(name: str) -> tuple[str, str]:
    return f"no {name}", name


def with_both_sides(spellings: Mapping[str, int]) -> dict[str, int]:
    """Each output under "no X" too."""
    return {sides(name)[0]: output for name, output in spellings.items()} | dict(spellings)


def one_output(whole: Subject, output: int) -> Subject:
    """The classes are "no X" and "X". Their logits are 0, and the output's less its threshold's."""
    before, last = last_of(whole.head)
    own = slice(output, output + 1)
    head = two_sided(linear_head(last.weight[own], last.bias[own] - logit(whole.thresholds[output])))
    labels, spelt = whole.labels[:, output].astype(np.int64), sides(whole.images.classes[output])
    labelled = bool(whole.images.labelled.any())
    return replace(
        whole,
        images=replace(whole.images, labels=labels, classes=spelt * labelled),
        head=nn.Sequential(*before, head) if before else head,
        classes=sides(whole.classes[output]),
        outputs=(0, 1) * labelled,
        predictions=whole.predictions[:, output].astype(np.int64),
        thresholds=(),
        whole=whole,
        output=output,
    )
