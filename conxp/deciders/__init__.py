"""Enumerate and check explanations, by the best means that each oracle allows."""

from conxp.deciders.checking import explainable, is_explanation, monotone, needs_search, refute
from conxp.deciders.listing import explain, explain_all, iter_explanations, saturate

__all__ = [
    "explain",
    "explain_all",
    "explainable",
    "is_explanation",
    "iter_explanations",
    "monotone",
    "needs_search",
    "refute",
    "saturate",
]
