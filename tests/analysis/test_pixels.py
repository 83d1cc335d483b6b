"""Pixel edits and repaired models, and the report of a real run: all that needs a model."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from toy import WORDS, save_clip, save_images

import conxp
from conxp import ConxpError
from conxp.analysis.pixel_edits import edit_prompt
from conxp.behaviors.coverage import Finding
from conxp.cli import main


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONXP_CACHE", str(folder / "cache"))
        yield save_clip(folder / "clip"), save_images(folder / "images", 100)


def as_tensor(picture):
    return torch.tensor(np.array(picture.resize((3, 2))), dtype=torch.float32).flatten() / 255 - 0.5


def own_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(18, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3))


@pytest.fixture(
    scope="module", params=["clip", "clip splice", "clip leace", "clip paper", "own", "own paper"]
)
def case(request, toy):
    """All of a run's mistakes, and what must be given again to reach its model."""
    words = request.param.split()
    options = {"templates": ["a {}"], "concepts": WORDS, "limit": 10, "paper": "paper" in words}
    options["eraser"] = next((word for word in words if word in ("splice", "leace")), "ortho")
    again = {"model": own_model(), "preprocess": as_tensor} if "own" in words else {}
    if again:
        options |= {"clip": toy[0], "preprocess": as_tensor, "classes": ["BlueSky", "green_field", "red"]}
    with pytest.MonkeyPatch.context() as patch:  # the paper's selection would leave no toy image
        patch.setattr("conxp.runs.preparing.paper.select_images", lambda run, behaviors: behaviors)
        run = conxp.explain_model(again.get("model", toy[0]), toy[1], **options)
    return conxp.analyze(run, lambda image: image.label != image.predicted), again


def test_the_wrapped_model_does_what_the_repair_says(case):
    analysis, again = case
    repair, subject = analysis.repair(), analysis.run.subject
    model, held = repair.wrap(**again), np.flatnonzero(analysis.holdout.held)
    with torch.no_grad():
        logits = model(torch.stack([model.preprocess(subject.images.open(row)) for row in held]))
    right, inside = logits.argmax(1).numpy() == subject.labels[held], np.isin(held, analysis.behavior.rows)
    effect = repair.held_out
    assert right[inside].sum() == effect.fixed > 0
    assert right[~inside].sum() == effect.others_right - effect.broken + effect.gained


def test_an_edit_is_read_as_the_model_reads_any_picture(case):
    analysis, again = case
    run, behavior, cxp, prompts = analysis.run, analysis.behavior, analysis.behavior.cxps[0], []
    other = int(np.flatnonzero(run.subject.predictions != run.subject.predictions[behavior.rows[0]])[0])

    def swap(picture, prompt):
        prompts.append(prompt)
        return run.subject.images.open(other)

    frame = analysis.pixel_edits(swap, most=3, **again)
    assert prompts == [edit_prompt(cxp)] * min(3, cxp.covered)
    expected = run.strengths(behavior, [other])[0, list(cxp.concepts)]
    assert np.allclose(frame["strength_after"], np.tile(expected, len(prompts)), atol=1e-4)
    assert (frame["changed"] == (frame["before"] != frame["after"])).all()
    assert (frame["before"] != frame["after_erasure"]).all()
    same = analysis.pixel_edits(lambda picture, prompt: picture, most=3, **again)
    assert not same["changed"].any() and np.allclose(
        same["strength_before"], same["strength_after"], atol=1e-4
    )
    assert "answers changed" in conxp.plot(frame).axes[0].get_title("left")


def test_under_the_default_eraser_an_idle_edit_leaves_the_strengths_alone(toy):
    run = conxp.explain_model(*toy, templates=["a {}"], concepts=WORDS, behaviors={"all": np.arange(300)})
    same = conxp.analyze(run).pixel_edits(lambda picture, prompt: picture, most=3)
    assert np.allclose(same["strength_before"], same["strength_after"], atol=1e-4)


def test_edited_copies_are_matched_by_name(toy, tmp_path):
    run = conxp.explain_model(*toy, templates=["a {}"], concepts=WORDS, behaviors={"all": np.arange(300)})
    analysis, images = conxp.analyze(run), run.subject.images
    (tmp_path / "copies" / "Red").mkdir(parents=True)
    other = int(np.flatnonzero(run.subject.predictions != run.subject.predictions[207])[0])
    images.open(other).save(tmp_path / "copies" / "Red" / "07.bmp")
    (row,) = analysis.pixel_edits(tmp_path / "copies").drop_duplicates("image").itertuples()
    assert (row.image, row.changed) == ("red/07.png", True)
    assert row.after == run.subject.classes[run.subject.predictions[other]]

    for name, message in ("07.png", "could be a copy of"), ("stranger.png", "original's name"):
        (tmp_path / name[0]).mkdir()
        Image.new("RGB", (8, 8)).save(tmp_path / name[0] / name)
        with pytest.raises(ConxpError, match=message):
            analysis.pixel_edits(tmp_path / name[0])


def test_explain_writes_a_report_wherever_it_is_asked(toy, tmp_path, capsys):
    def explain(*options):
        with pytest.raises(SystemExit):
            main(
                [
                    "explain",
                    str(toy[1]),
                    "--model",
                    toy[0],
                    "--templates",
                    "a {}",
                    "--concepts",
                    ",".join(WORDS),
                    "--wrong",
                    *map(str, options),
                ]
            )
        return capsys.readouterr().out.splitlines()[-1]

    assert explain("--out", tmp_path / "run") == f"Report: {tmp_path / 'run' / 'report.html'}"
    page = (tmp_path / "run" / "report.html").read_text()
    unsaved = Path(explain().removeprefix("Report: ")).read_text()
    assert "base64" in page and "conxp analyze RUN" in unsaved and "conxp analyze RUN" not in page
    assert conxp.write_report(tmp_path / "run").read_text() == page
    assert explain("--json", "--report", tmp_path / "own.html") == "}"
    assert (tmp_path / "own.html").read_text() == unsaved
    explain("--out", tmp_path / "run", "--overwrite", "--no-report")
    assert not (tmp_path / "run" / "report.html").exists()


def test_the_prompt_removes_what_is_present_and_adds_what_is_absent():
    prompt = edit_prompt(Finding("cxp", (0, 1, 2), (1, -1, 1), ("sea", "grass", "fog"), "proved", 1, 1))
    assert "Take out anything that looks like: sea, fog. Put in a hint of: grass." in prompt
