"""A small multi-label network that has learnt a painted cue, judged by its own sigmoids. CLIP is a toy."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.torch import load_file
from shortcuts import CLASSES, PREPARE, small_network, trained_network
from torch import nn
from toy import save_clip
from zoo import exported, run_file

import conxp
from conxp import ConxpError
from conxp.cli import main
from conxp.jobs import outputs
from conxp.runs.erasure import build_eraser

STEPS = "size=64,crop=none,mean=0,std=1"
THRESHOLDS = np.array([0.3, 0.6, 0.5])


def drawing(row, marks, cue):
    """Each label is a direction of faint stripes, and the cue is a red disc."""
    random, (y, x) = np.random.default_rng(row), np.mgrid[:64, :64]
    waves = np.sin(np.stack([x, y, x + y], -1) * 0.9 + random.uniform(0, 6, 3))
    values = (
        128
        + (waves @ (marks * random.uniform((4, 2, 4), (14, 8, 14))))[..., None]
        + random.normal(0, 10, (64, 64, 3))
    )
    picture = Image.fromarray((values + random.normal(0, 15, 3)).clip(0, 255).astype(np.uint8))
    if cue:
        ImageDraw.Draw(picture).circle(random.integers(12, 52, 2).tolist(), 7, "red")
    return picture


def batch_of(rows, marks, cues):
    return torch.stack([PREPARE(drawing(*each)) for each in zip(rows, marks, cues, strict=True)])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("multi"), np.random.default_rng(0)
    marks, trained = (random.random((360, 3)) < 0.4).astype(int), np.arange(360) < 200
    cues = random.random(360) < np.where(trained, np.where(marks[:, 1], 0.95, 0.02), 0.5)
    table = pd.DataFrame(marks, columns=CLASSES).assign(split=np.where(trained, "train", "test"))
    table.insert(0, "path", [f"{row:03}.png" for row in range(360)])
    table.to_csv(folder / "labels.csv", index=False)
    for row, path in enumerate(table.path):
        drawing(row, marks[row], cues[row]).save(folder / path)
    inputs = batch_of(range(360), marks, cues)
    network = trained_network(inputs[:200], marks[:200] * 1.0, nn.BCEWithLogitsLoss(), 15)
    network.requires_grad_(False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONXP_CACHE", str(folder / "cache"))
        words = {"clip": save_clip(folder / "clip"), "templates": ["a {}"], "preprocess": STEPS}

        def explain(model=network, images=folder / "labels.csv", **options):
            return conxp.explain_model(model, images, **words | options)

        run = explain(threshold={"cat": 0.3, "dog": 0.6}, out=folder / "run")
        yield SimpleNamespace(**locals())


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*words):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, words)])
        return stop.value.code or 0, "".join(capsys.readouterr())

    return call


def accuracy_against_the_cue(model, threshold):
    """Of the output dog, on fresh images in which the cue goes with its absence."""
    marks = np.random.default_rng(1).integers(0, 2, (100, 3))
    logits = model(batch_of(range(1000, 1100), marks, 1 - marks[:, 1])).detach()
    return ((logits[:, 1].sigmoid().numpy() > threshold) == marks[:, 1]).mean()


def test_each_output_has_the_models_own_false_alarms_misses_and_hits(made):
    run, yes = made.run, made.network(made.inputs).sigmoid().numpy() > THRESHOLDS
    assert (run.subject.predictions == yes).all() and (run.subject.labels == made.marks).all()
    expected = {
        f"{name}: {cell}": np.flatnonzero(~made.trained & (made.marks[:, k] == label) & (yes[:, k] == answer))
        for k, name in enumerate(CLASSES)
        for cell, label, answer in (("false alarms", 0, 1), ("misses", 1, 0), ("hits", 1, 1))
    }
    assert {b.name: b.rows.tolist() for b in run.behaviors} == {
        name: rows.tolist() for name, rows in expected.items() if len(rows)
    }
    dog = run.summary()["outputs"][0]
    assert (dog["name"], dog["threshold"], dog["misses"]) == ("dog", 0.6, len(expected["dog: misses"]))


def test_a_proved_cxp_takes_the_sigmoid_across_its_threshold(made):
    behavior = made.run.behavior("no dog", "dog")
    eraser = build_eraser(made.run.outputs["dog"].subject, behavior.vocabulary, behavior.settings)
    features = made.network[:-1](made.inputs).double()
    assert behavior.explained
    for row, result in zip(behavior.rows, behavior.results, strict=True):
        edited = eraser.erase(features[row].expand(len(result.cxps), -1), torch.tensor(~result.cxps.masks()))
        assert (made.network[-1](edited.float())[:, 1].sigmoid() <= 0.6 + 1e-6).all()
    verified = conxp.verify(made.run, z3=0)
    assert [b.name for b in verified] == [b.name for b in made.run.behaviors]
    assert sum(b.true for b in verified) and not any(b.false or b.false_findings for b in verified)
    assert len(conxp.audit(made.run, time_limit=0.1, top=0)) == len(verified)


def test_the_cue_is_found_for_its_output_and_fixed_in_that_alone(made):
    first = made.run.causes[0]
    assert (first.output_name, first.toward, first.evidence) == ("dog", "dog", "confirmed")
    assert np.corrcoef(np.isin(range(360), first.rows), made.cues)[0, 1] > 0.95
    assert first.where(first.rows[0]).shape == (64, 64)
    fixed, mended = conxp.fix(made.run, f"dog: {first.words[0]}"), small_network().eval()
    mended.load_state_dict(fixed.state_dict())
    assert fixed.recommended and torch.allclose(mended[-1].weight[::2], made.network[-1].weight[::2])
    assert accuracy_against_the_cue(mended, 0.6) > 0.7 > 0.6 > accuracy_against_the_cue(made.network, 0.6)
    alone = conxp.fix(made.run.outputs["dog"], first)
    assert np.array_equal(alone.weight, fixed.weight) and np.array_equal(alone.bias, fixed.bias)

    compared = conxp.compare(made.run, made.explain(mended, threshold=THRESHOLDS, outputs="cat"))
    (before, after), words = compared.causes[0].changed, compared.causes[0].words
    assert words == first.words and after < before / 2 and compared.right[1] > compared.right[0]
    assert compared.right[0] == made.run.subject.accuracy[0]


def test_asking_names_the_output_that_relies_on_it(made):
    answer = conxp.ask(made.run, made.cues, "disc")
    assert (answer.verdict, answer.cause.output_name) == ("relied on", "dog") and "For dog" in answer.reason
    other = conxp.ask(made.run.outputs["dog"], "Fox").cause
    assert other.other_label == "fox" and made.marks[other.rows, 2].mean() > 0.95


def test_a_saved_run_and_each_of_its_outputs_open_again(made, tmp_path):
    folder = shutil.copytree(made.folder / "run", tmp_path / "run")
    loaded, dog = conxp.load_run(folder), conxp.load_run(folder / "outputs/1-dog")
    assert loaded.summary() == made.run.summary() and dog.summary() == made.run.outputs["dog"].summary()
    assert 'href="outputs/1-dog/report.html' in (folder / "report.html").read_text()
    assert (folder / "outputs/1-dog/report.html").is_file()
    assert {path.parent.name for path in conxp.export_csv(loaded, tmp_path / "csv")} >= {"1-dog"}
    for use in conxp.analyze, lambda run: conxp.case_of(run, 0), lambda run: run.explain([0]):
        with pytest.raises(ConxpError, match="RUN/outputs/1-dog"):
            use(loaded)

    dog.save(tmp_path / "alone")
    assert conxp.load_run(tmp_path / "alone").summary() == dog.summary()
    with pytest.raises(ConxpError, match="only inside"):
        conxp.load_run(shutil.copytree(folder / "outputs/1-dog", tmp_path / "a/b/copy"))
    (folder / "outputs/0-cat/mine.txt").touch()
    dog.save(folder, overwrite=True)
    assert [path.name for path in folder.glob("outputs/**/*")] == ["0-cat", "mine.txt"]


def test_new_images_get_every_answer_at_the_saved_thresholds(made):
    for run in made.folder / "run", made.folder / "run/outputs/1-dog":
        row = made.run.causes[0].mistakes[0]
        later = made.explain(images=made.folder / f"{row:03}.png", from_run=run, templates=None)
        assert later.parts[0].subject.predictions[0] == made.run.subject.predictions[row, 1]
        assert all(len(part.behaviors) == 1 for part in later.parts)
    again = made.explain(from_run=made.run, templates=None, wrong=True, outputs="dog")
    assert again.subject.accuracy == made.run.subject.accuracy and [*again.outputs] == ["dog"]


def test_the_worst_outputs_are_explained_unless_others_are_named(made, monkeypatch):
    monkeypatch.setattr(outputs, "USUAL", 1)
    quick = {"concepts": {"disc": made.cues}, "features": made.run.subject.features, "preprocess": None}
    assert [*made.explain(made.network[-1], **quick).outputs] == ["dog"]
    assert len(made.explain(made.network[-1], outputs="all", **quick).outputs) == 3
    (behavior,) = made.explain(made.network[-1], label="no dog", wrong=True, **quick).behaviors
    assert behavior.name == "dog: false alarms"
    for options, cause in ({"label": "cat", "predicted": "dog"}, "one output"), ({"outputs": "dgo"}, "'dog'"):
        with pytest.raises(ConxpError, match=cause):
            made.explain(made.network[-1], **quick | options)
    with pytest.raises(ConxpError, match="without --paper"):
        made.explain(paper=True)


def test_a_cause_that_is_another_label_says_so(made):
    made.table.assign(fox=made.cues).rename(columns={"fox": "ball"}).to_csv(
        made.folder / "ball.csv", index=False
    )
    run = made.explain(images=made.folder / "ball.csv", classes="cat,dog,ball", outputs="dog")
    assert run.causes[0].other_label == "ball"
    assert "nearly the images labelled ball" in run.summary()["causes"][0]["said"]["finding"]


def test_a_probe_a_hidden_layer_and_an_output_that_never_says_yes(made):
    own = {"concepts": {"disc": made.cues}}
    probed = made.explain(probe=True, **own)
    assert ((probed.subject.predictions == made.marks)[~made.trained][:, ::2].mean(0) > 0.7).all()
    deep = nn.Sequential(*made.network[:-1], nn.Linear(48, 6), nn.ReLU(), nn.Linear(6, 3), nn.Sigmoid())
    deep[-2].bias.data[0] = -50
    run = made.explain(deep, layer="4", classes=CLASSES, limit=2, outputs="cat")
    assert (run.subject.predictions == (deep(made.inputs) > 0.5).numpy()).all()
    assert [behavior.name for behavior in run.behaviors] == ["cat: misses"]


@pytest.mark.parametrize("form", ["checkpoint", "onnx"])
def test_from_a_file_to_a_fixed_file(made, command, tmp_path, form):
    shared = made.folder / "labels.csv", "--preprocess", STEPS, "--clip", made.words["clip"]
    if form == "onnx":
        whole = nn.Sequential(made.network, nn.Sigmoid()).eval()
        model, again = ("--model", exported(whole, form, tmp_path, made.inputs[:1])), ()
    else:
        torch.save({f"module.{key}": value for key, value in made.network.state_dict().items()}, "best.pt")
        again = "--model", "shortcuts:small_network"
        model = *again, "--weights", "best.pt"
    options = "--templates", "a {}", "--threshold", "dog=0.6", "--label", "dog", "--out", "run"
    code, printed = command("explain", *shared, *model, *options)
    assert code == 0 and "false alarms" in printed and "conxp fix run" in printed
    out = tmp_path / ("fixed.onnx" if form == "onnx" else "fixed.safetensors")
    assert json.loads(
        command("fix", "run", *again, "--out", out, "--json", "--report", "fix.html")[1].partition("\n}\n")[0]
        + "}"
    )["recommended"]
    assert (
        "Refitted" in (tmp_path / "fix.html").read_text() and (tmp_path / "fix-outputs/1-dog.html").exists()
    )
    if form == "onnx":
        assert torch.allclose(
            run_file(out, made.inputs[:9]).float()[:, ::2], whole(made.inputs[:9])[:, ::2], atol=1e-4
        )
        assert accuracy_against_the_cue(lambda batch: run_file(out, batch).logit(), 0.6) > 0.7
    else:
        mended = small_network().eval()
        mended.load_state_dict({key.removeprefix("module."): value for key, value in load_file(out).items()})
        assert accuracy_against_the_cue(mended, 0.6) > 0.7
        assert all(key.startswith("module.") for key in load_file(out))
    assert command("verify", "run", "--z3", 0)[0] == command("report", "run")[0] == 0


def test_a_rare_output_is_fixed_for_its_threshold():
    """The features' own noise is known, so the best rule at each threshold is too."""
    random, head = np.random.default_rng(0), nn.Linear(12, 2)
    marks, cue = (random.random((3000, 2)) < (0.1, 0.5)).astype(int), random.random(3000) < 0.3
    features = random.normal(0, 1, (3000, 12)) + np.c_[2 * marks, 8 * cue, np.zeros((3000, 9))]
    head.weight.data, head.bias.data = 2 * torch.eye(2, 12), torch.tensor([np.log(1 / 9) - 2, -2]).float()
    ideal = head(torch.tensor(features).float()).sigmoid().detach().numpy()[:, 0]
    head.weight.data[0, 2] = 0.4
    pictures = [Image.new("RGB", (2, 2), (row % 256, row // 256, 0)) for row in range(3000)]
    given = {"features": features, "labels": marks, "concepts": {"cue": cue}, "outputs": "0", "behaviors": {}}
    for threshold in 0.1, 0.5:
        fixed = conxp.fix(conxp.explain_model(head, pictures, threshold=threshold, **given), "cue")
        yes = torch.tensor(features @ fixed.weight[0] + fixed.bias[0]).sigmoid().numpy() > threshold
        assert (yes == (ideal > threshold)).mean() > 0.97


def test_an_output_that_rarely_says_yes_can_be_cleared_of_a_hunch(made):
    run = made.explain(threshold={"fox": 0.999999}, outputs="fox", concepts={"disc": made.cues}, behaviors={})
    answer = conxp.ask(run, lambda picture: picture)
    assert (answer.verdict, answer.effect) == ("not relied on", 0)
