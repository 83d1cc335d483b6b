"""conxp's way of making a run, or the paper's. This is the one place that chooses."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from conxp.behaviors.cells import Behavior
from conxp.runs.preparing import paper, preparation
from conxp.runs.run import Run
from conxp.runs.settings import Settings


class Recipe(NamedTuple):
    prepare_run: Callable[[preparation.Embedded, Sequence[str] | None, bool, Settings], Run]
    select_images: Callable[[Run, Sequence[Behavior]], Sequence[Behavior]]


def recipe(settings: Settings) -> Recipe:
    if settings.paper:
        return Recipe(paper.prepare_run, paper.select_images)
    return Recipe(preparation.prepare_run, lambda run, behaviors: behaviors)
