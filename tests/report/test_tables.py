"""The tables and plots beside the report."""

import csv
import json
import re

import pytest
from made_up import made_up_run
from pages import SCRIPT, cli, hostile_run

import conxp
from conxp import ConxpError
from conxp.report import plots


@pytest.fixture(scope="module")
def run():
    return made_up_run()


def test_names_stay_text_in_spreadsheets_and_plots(tmp_path, capsys):
    hostile_run(tmp_path / "images").save(tmp_path / "run")
    (tmp_path / "words.csv").write_text("concept,relevant\n=1+1,yes\n")
    assert cli(capsys, "report", tmp_path / "run", "--csv", tmp_path / "out")[0] == 0
    options = "--label", "=1+1", "--predicted", SCRIPT, "--relevance", tmp_path / "words.csv"
    assert cli(capsys, "analyze", tmp_path / "run", *options, "--out", tmp_path / "out")[0] == 0
    assert {path.stem for path in (tmp_path / "out").glob("*.png")} == set(plots.PLOTS) - {"pixel_edits"}
    cells = set()
    for path in (tmp_path / "out").glob("*.csv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            cells |= {cell for row in csv.reader(file) for cell in row if not re.fullmatch(r"-[\d.]+", cell)}
    assert {"'=1+1", "'=1+1(+)", SCRIPT} <= cells and not any(
        cell.startswith(tuple("=+-@")) for cell in cells
    )


def test_analyze_prints_its_tables_as_json(run, tmp_path, capsys):
    run.save(tmp_path / "run")
    arguments = "analyze", tmp_path / "run", "--label", "cat", "--predicted", "dog"
    tables = json.loads(cli(capsys, *arguments, "--json")[1])
    expected = conxp.analyze(run, "cat", "dog").histogram()
    assert [row["explanation"] for row in tables["histogram"]] == expected["explanation"].tolist()
    assert "only for --edits" in cli(capsys, *arguments, "--model", "timm:resnet18")[2]


def test_an_export_replaces_only_its_own_files(run, tmp_path):
    first = [path.read_bytes() for path in conxp.export_csv(run, tmp_path)]
    assert [path.read_bytes() for path in conxp.export_csv(run, tmp_path)] == first
    with (tmp_path / "findings.csv").open(encoding="utf-8-sig") as file:
        top, cxp = next(csv.DictReader(file)), run.behaviors[0].cxps[0]
    assert (top["explanation"], int(top["covered"]), int(top["flipped"])) == (
        str(cxp),
        cxp.covered,
        cxp.flipped,
    )
    (tmp_path / "images.csv").write_text("path,label\n")
    with pytest.raises(ConxpError, match="not a file that conxp wrote"):
        conxp.export_csv(run, tmp_path)
    assert (tmp_path / "images.csv").read_text() == "path,label\n"


def test_only_conxps_tables_can_be_plotted(run):
    frame = conxp.analyze(run, "cat").histogram()
    assert conxp.plot(frame[frame["kind"] == "axp"])._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(ConxpError, match="not one"):
        conxp.plot([1, 2])
