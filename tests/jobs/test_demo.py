import json

import pytest

from conxp.cli import main


def test_the_demo_names_what_the_photographs_show(capsys):
    """Downloads the default CLIP on first use."""
    with pytest.raises(SystemExit) as stop:
        main(["demo", "--json"])
    behaviors = json.loads(capsys.readouterr().out)["behaviors"]
    assert stop.value.code == 0
    assert {f["guarantee"] for b in behaviors for f in b["axps"] + b["cxps"]} == {"proved"}
    cat = next(b for b in behaviors if b["label"] == b["predicted"] == "cat")
    assert cat["explained"] >= 0.8 * cat["images"]
    assert {"whiskers(+)", "pet(+)", "furry(+)", "fur(+)"} & {
        word for f in cat["axps"] for word in f["concepts"]
    }
