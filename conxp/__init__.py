"""Explain an image classifier's behaviour in words, with proof."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each public name and its module, which loads on first use: torch alone takes seconds.
_HOMES = {
    "ConxpError": "errors",
    "Explanation": "engine.results",
    "FunctionOracle": "engine.oracle",
    "LanguageModel": "analysis.language_model",
    "Result": "engine.results",
    "against": "queries.rivals",
    "analyze": "pipeline.analyses",
    "attribution": "queries.roles",
    "audit": "queries.auditing",
    "audit_run": "pipeline.audit",
    "benchmark": "bench.harness",
    "case_of": "pipeline.case",
    "check_erasure": "pipeline.sanity",
    "counterfactual": "queries.rivals",
    "diagnose": "queries.diagnosis",
    "explain": "enumeration",
    "explain_all": "enumeration",
    "explain_model": "pipeline.explain",
    "export_csv": "pipeline.tables",
    "head_oracles": "oracles.arguments",
    "iter_explanations": "enumeration",
    "load_run": "pipeline.storage",
    "monotone": "enumeration",
    "monotonicity": "queries.monotonicity",
    "precision": "queries.probable",
    "probable_axp": "queries.probable",
    "plot": "report.plots",
    "refute": "enumeration",
    "relevance": "queries.roles",
    "report_html": "report.page",
    "run_experiment": "bench.experiment",
    "saturate": "enumeration",
    "smallest": "queries.smallest",
    "study_vocabulary": "pipeline.sizing",
    "to_smtlib": "queries.export",
    "to_wcnf": "queries.export",
    "verify": "queries.verification",
    "verify_run": "pipeline.verify",
    "write_csv": "analysis.frames",
    "write_report": "report.page",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'conxp' has no attribute {name!r}")
    return getattr(import_module(f"conxp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
