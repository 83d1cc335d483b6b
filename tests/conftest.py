import importlib.util
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from conxp.engine.plan import Clock

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture
def unhurried(monkeypatch):
    """Lifts the default time limits, which a busy machine could reach. One that is next to 0 stays."""
    start = Clock.__init__
    monkeypatch.setattr(Clock, "__init__", lambda self, s=None: start(self, None if s and s > 1e-3 else s))


@pytest.fixture(scope="session")
def data():
    """The folder of evaluation data, which is not part of the repository."""
    folder = os.environ.get("CONXP_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the evaluation data: set CONXP_DATA to its folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def reference(data):
    """The independent checker that lies beside the evaluation data."""
    spec = importlib.util.spec_from_file_location("reference", data.parent / "reference.py")
    module = sys.modules["reference"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def problem(request):
    """By name: one that is made here, or a real one from the evaluation data."""
    from problems import MADE, made_problem, read_problem

    if request.param in MADE:
        return made_problem(MADE[request.param])
    return read_problem(request.getfixturevalue("data") / "problems" / f"{request.param}.npz")


@pytest.fixture(scope="session", params=["made", "published"])
def formulas(request):
    """Unsatisfiable formulas, each with all its AXps and all its CXps."""
    from problems import formulas_in, unsatisfiable_formulas

    made = request.param == "made"
    found = list(unsatisfiable_formulas() if made else formulas_in(request.getfixturevalue("data") / "mus"))
    assert found
    return found
