"""What must be installed is declared, and named so that pip can find it."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCES = [*ROOT.glob("conxp/**/*.py"), *ROOT.glob("tests/*.py")]
WITH_DASK = {"cloudpickle", "distributed"}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
            yield from (name.partition(".")[0] for name in names)


def canonical(requirements):
    return {re.match(r"[\w.-]+", each)[0].lower().replace("_", "-") for each in requirements}


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = WITH_DASK.union(
        *map(canonical, [project["dependencies"], *project["optional-dependencies"].values()])
    )
    modules = {module for path in SOURCES for module in imported(path)} - sys.stdlib_module_names
    homes = packages_distributions()
    assert {module for module in modules & {*homes} if not canonical(homes[module]) & declared} == set()


def test_no_advice_installs_conxp_from_an_index():
    texts = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("conxp/**/*.py")]
    advice = re.compile(r"pip install ['\"]?conxp(?![^\n]* @ )")
    assert [path.name for path in texts if advice.search(path.read_text(encoding="utf-8"))] == []
