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
