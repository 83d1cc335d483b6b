"""Enumerate and check explanations, by the best means that each oracle allows."""

from conxp.deciders.dispatch import decider_of
from conxp.deciders.listing import explain, explain_all, iter_explanations, saturate
from conxp.deciders.questions import explainable, monotone, refute

__all__ = [
    "decider_of",
    "explain",
    "explain_all",
    "explainable",
    "iter_explanations",
    "monotone",
    "refute",
    "saturate",
]
