"""Explain an image classifier's behaviour in words, with proof."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each public name and its module, which loads on first use: torch alone takes seconds.
_HOMES = {
    "ConxpError": "errors",
    "Explanation": "engine.results",
    "FunctionOracle": "engine.oracle",
    "Result": "engine.results",
    "check_erasure": "pipeline.sanity",
    "explain": "enumeration",
    "explain_all": "enumeration",
    "explain_model": "pipeline.explain",
    "head_oracles": "oracles.heads",
    "iter_explanations": "enumeration",
    "load_run": "pipeline.storage",
    "monotone": "enumeration",
    "refute": "enumeration",
    "saturate": "enumeration",
    "study_vocabulary": "pipeline.sizing",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'conxp' has no attribute {name!r}")
    return getattr(import_module(f"conxp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
