import html
import json
import re

from pages import cli, typed
from safetensors.torch import load_file

from conxp.jobs.demo import STARRED, right_on_fresh


def test_the_demo_finds_its_star_and_its_page_offers_a_fix_that_works(capsys, tmp_path, monkeypatch):
    """Downloads the default CLIP on first use."""
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "bin" / "activate").parent.mkdir()
    script.touch()
    # As under `make demo`, whose environment is not activated.
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("sys.prefix", str(tmp_path))
    code, printed, story = cli(capsys, "demo", "--json", "--out", tmp_path / "run")
    summary = json.loads(printed)
    cause, fresh = summary["causes"][0], summary["fix"]["fresh"]
    assert code == 0 and "star" in cause["words"][0]
    assert f"source {script}" in story
    assert (tmp_path / "run/report.html").read_text().count('class="card finding harmful"') == 1
    assert [each["words"] for each in summary["causes"] if each["mistakes"]] == [cause["words"]]
    assert (cause["toward"], cause["evidence"]) == (STARRED, "confirmed")
    assert fresh["before"] < 0.85 * fresh["images"] and fresh["after"] > 0.93 * fresh["images"]
    assert {f["guarantee"] for b in summary["behaviors"] for f in b["axps"] + b["cxps"]} == {"proved"}
    command = html.unescape(
        re.search(r"<code>(conxp fix .*?)<", (tmp_path / "run/report.html").read_text())[1]
    )
    assert command in story and "Recommended" in typed(capsys, command)
    assert right_on_fresh(load_file("fixed.safetensors"))[0] == fresh["after"]
