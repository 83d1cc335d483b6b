import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
import toy

import conxp
from conxp.analysis.judgements import read_relevance
from conxp.behaviors.cells import Behavior
from conxp.cli import main
from conxp.data.textfiles import fold
from conxp.experiment.grid import enumerate_cells

pytestmark = pytest.mark.usefixtures("unhurried")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONXP_CACHE", str(folder / "cache"))
        yield folder, toy.save_images(folder / "images", each=24), toy.save_clip(folder / "clip")


def test_the_halves_are_apart_and_the_union_is_one(world):
    _, images, clip = world
    run = conxp.explain_model(None, images, clip=clip, concepts=toy.WORDS, behaviors={}, limit=2)
    behavior = run.behavior_of(np.arange(30))
    oracles, cells = enumerate_cells(run, behavior)
    assert cells["xpsatenum"].whole.results == conxp.explain_all(oracles, "xpsatenum", limit=2)
    first, second = cells["xpsatenum"].halves
    assert sorted([*first.rows, *second.rows]) == list(range(30))
    assert first.results == conxp.explain_all(oracles[first.rows], "xpsatenum", limit=2)
    for union, *parts in zip(
        *(cells[m].whole.results for m in ("union", "xpenum", "xpsatenum", "naive")), strict=True
    ):
        assert {*union.axps, *union.cxps} == {found for part in parts for found in (*part.axps, *part.cxps)}
    assert not any(cell.timed_out for cell in cells.values())
    hurried = replace(run, settings=replace(run.settings, time_limit=1e-9, assume_monotone=True))
    assert all(cell.timed_out for cell in enumerate_cells(hurried, behavior)[1].values())


def test_the_command_agrees_with_explain(world, capsys):
    folder, images, clip = world
    (folder / "relevant.csv").write_text(
        "concept,relevant\n" + "".join(f"{word},yes\n" for word in toy.WORDS)
    )
    (folder / "words.txt").write_text("\n".join(toy.WORDS))
    command = ["experiment", str(images), "--model", "clip", "--clip", clip, "--out", str(folder / "out")]
    command += ["--templates", "{}"]  # under longer captions, the toy takes all words for duplicates
    with pytest.raises(SystemExit) as exit:
        main([*command, "--concepts", str(folder / "words.txt"), "--relevance", str(folder / "relevant.csv")])
    assert exit.value.code == 0 and "Our settings: Tables 2 and 6" in capsys.readouterr().out
    cells = pandas.read_csv(folder / "out" / "cells.csv")
    assert len(json.loads((folder / "out" / "experiment.json").read_text())["tables"]["cells"]) == len(cells)
    ours = cells[cells.settings == "defaults"]
    assert set(ours.groupby("behavior").size()) == {3 * 4 * 2} and (ours.valid == ours.judged).all()

    run = conxp.explain_model(
        None, images, clip=clip, concepts=toy.WORDS, select=True, templates=["{}"], eraser="ortho"
    )
    lines = ours[(ours.eraser == "ortho") & (ours.method == "xpenum") & (ours.kind == "cxp")]
    assert len(lines) == 2 and lines["mean"].all()
    for line in lines.itertuples():
        (behavior,) = (each for each in run.behaviors if each.name == line.behavior)
        signed = Counter(
            tuple((j, signs[j]) for j in cxp.concepts)
            for result, signs in zip(behavior.results, behavior.signs, strict=True)
            for cxp in result.cxps
        )
        assert line.mean == pytest.approx(signed.total() / len(behavior))
        assert line.top_coverage == pytest.approx(max(signed.values()) / len(behavior))
        assert line.plausible == pytest.approx(np.mean([all(s > 0 for _, s in cxp) for cxp in signed]))


def test_image_sets_of_one_name_stay_apart(world, monkeypatch):
    _, images, _ = world
    line = ("cells", {}, pandas.DataFrame({"mean": [1]}))
    monkeypatch.setattr("conxp.experiment.running._study", lambda *_: [line])
    cells = conxp.run_experiment(images, images, models=["clip", "clip"]).tables["cells"]
    assert len(cells.groupby(["data", "model"])) == 4


def test_mistakes_show_before_any_work(world):
    folder, images, _ = world
    for options, message in [
        ({"concepts": ["a", "b"]}, "once for each"),
        ({"relevance": [folder / "absent.csv"]}, "Cannot read"),
        ({"out": images / "red" / "00.png"}, "Cannot write"),
        ({"paper_images": 1}, "two images"),
    ]:
        with pytest.raises(conxp.ConxpError, match=message):
            conxp.run_experiment(images, **options)


def test_the_shipped_labels_are_read_by_class():
    path = Path(__file__).parents[2] / "benchmarks" / "relevance" / "cifar10.csv"
    classes = [Behavior(name, np.arange(1)) for name in pandas.read_csv(path).behavior.dropna().unique()]
    labels = read_relevance(path, Behavior("deer", np.arange(1), "deer", "deer"), classes).labels
    assert len(classes) == 10 and labels[fold("antlers")] and not labels[fold("hull")]
