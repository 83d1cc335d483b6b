"""An eraser, a source of concepts and an enumerator from outside the package, from images to the report."""

import itertools

import numpy as np
import pytest
import torch
from made_up import made_up_run
from toy import save_clip, save_images

import conxp


class Halve(conxp.AffineEraser):
    def __init__(self, fitting):
        self.center, self.concepts = fitting.center, fitting.concepts
        self.directions = torch.linalg.pinv(fitting.concepts).T / 2

    def amounts(self, embeddings):
        return (embeddings - self.center) @ self.concepts.T


def colours(subject):
    means = np.array([np.mean(subject.images.open(row), (0, 1)) for row in range(len(subject.images))])
    return dict(zip(["redness", "greenness", "blueness"], means.T))  # noqa: B905


def smallest_first(oracle, budget):
    for size in range(1, oracle.n + 1):
        for erased in itertools.combinations(range(oracle.n), size):
            if not oracle(~np.isin(np.arange(oracle.n), erased)[None])[0]:
                yield "cxp", erased
                return


@pytest.fixture
def options(tmp_path, monkeypatch):
    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / "cache"))
    return save_clip(tmp_path / "clip"), save_images(tmp_path / "images", 20)


def test_all_three_reach_the_report_and_the_saved_run(options, tmp_path):
    own = {"eraser": Halve, "method": smallest_first}
    run = conxp.explain_model(*options, concepts=colours, out=tmp_path / "run", **own)
    found = [(b, r) for b in run.behaviors for r in b.results if r.cxps]
    assert found and all(len(r.cxps) == 1 and r.cxps[0].guarantee == "proved" for _, r in found)
    behavior = found[0][0]
    assert isinstance(run.oracles(behavior).eraser, Halve)
    page = (tmp_path / "run" / "report.html").read_text()
    assert "Halve" in page and behavior.cxps[0].words[0] in page

    with pytest.raises(conxp.ConxpError, match="eraser is code"):
        bare = conxp.load_run(tmp_path / "run")
        bare.oracles(bare.behaviors[0])
    loaded = conxp.load_run(tmp_path / "run", **own)
    assert loaded.summary() == run.summary()
    assert not any(verdict.false or verdict.false_findings for verdict in conxp.verify_run(loaded))


def test_a_ready_eraser_needs_only_erase(options):
    class Blank:
        def erase(self, embeddings, masks):
            return embeddings * masks[:, :1]

    run = conxp.explain_model(*options, concepts=["fur", "sand"], eraser=Blank())
    assert {(cxp.words, cxp.guarantee) for b in run.behaviors for cxp in b.cxps} == {(("fur",), "proved")}


def test_a_behaviour_keeps_its_own_eraser(tmp_path):
    from dataclasses import replace

    run, plain = made_up_run(eraser="leace"), made_up_run(eraser="ortho")
    behavior = run.explain(run.behaviors[0], eraser="ortho")
    assert behavior.cxps == plain.behaviors[0].cxps != run.behaviors[0].cxps
    tables = [
        conxp.analyze(of, b).most_changing() for of, b in ((run, behavior), (plain, plain.behaviors[0]))
    ]
    assert tables[0].equals(tables[1])
    replace(run, behaviors=(behavior, run.behaviors[1])).save(tmp_path / "run")
    loaded = conxp.load_run(tmp_path / "run")
    assert [b.settings.eraser for b in loaded.behaviors] == ["ortho", "leace"]
    assert not any(verdict.false or verdict.false_findings for verdict in conxp.verify_run(loaded))


@pytest.mark.parametrize(
    ("option", "meant"), [("erasor", "eraser"), ("lable", "label"), ("wieghts", "weights")]
)
def test_a_misspelt_option_gets_a_suggestion(option, meant):
    with pytest.raises(conxp.ConxpError, match=f"Did you mean '{meant}'"):
        conxp.explain_model(None, "images", **{option: 1})
