"""A small network that has learnt a painted cue, judged by its own answers on fresh twins. CLIP is a toy."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ImageDraw
from safetensors.torch import load_file
from shortcuts import PREPARE, answers, drawing, planted_pictures, rows_of, small_network
from toy import save_clip
from zoo import exported, run_file

import conxp
from conxp import progress
from conxp.causes import finding
from conxp.causes.given import own_concepts, resolve
from conxp.cli import main
from conxp.concepts.lexicon import Lexicon
from conxp.concepts.scenes import scene_of
from conxp.pixels import experiments
from conxp.pixels.lab import Lab

STEPS = "size=64,crop=none,mean=0,std=1"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONXP_CACHE", str(folder / "cache"))
        yield folder, {"clip": save_clip(folder / "clip"), "templates": ["a {}"]}


@pytest.fixture(scope="module")
def disc(home):
    made = planted_pictures(home[0] / "disc")
    made.run = conxp.explain_model(made.network, made.folder / "labels.csv", preprocess=PREPARE, **home[1])
    return made


def fresh(cue):
    return [drawing(row, row % 3, cue)[0] for row in range(1000, 1150)], np.arange(1000, 1150) % 3


def test_a_painted_cue_is_found_shown_and_confirmed(disc):
    first, rows = disc.run.causes[0], rows_of(disc.run)
    assert (first.toward, first.evidence) == ("dog", "confirmed")
    assert np.corrcoef(np.isin(np.arange(len(rows)), first.rows), disc.has[rows])[0, 1] > 0.95
    images, turned, control = first.turned
    assert turned > images / 2 > 3 * control
    for row in first.rows[::12]:
        heat, middle = first.where(row), drawing(rows[row], rows[row] % 3, "disc")[1]
        assert (
            heat.shape == (64, 80)
            and np.hypot(*(np.unravel_index(heat.argmax(), heat.shape) - middle[::-1])) < 14
        )


def test_without_patches_the_place_is_found_by_covering_strips(disc):
    first, rows, lab = disc.run.causes[0], rows_of(disc.run), Lab(disc.run.subject)
    for row in first.rows[:5]:
        peak = (
            np.array(np.unravel_index(lab.where(first.trait, None, row).argmax(), (224, 224)))
            / 224
            * (64, 80)
        )
        assert np.hypot(*(peak - drawing(rows[row], rows[row] % 3, "disc")[1][::-1])) < 12


def test_a_look_is_named_from_the_pixels_and_has_no_place(home):
    made = planted_pictures(home[0] / "dark", "dark")
    first = conxp.explain_model(made.network, made.folder, preprocess=PREPARE, **home[1]).causes[0]
    assert (first.words[0], first.evidence, first.where(0)) == ("dark image", "confirmed", None)


def test_a_frame_is_named_though_another_edit_copies_it(home, monkeypatch):
    def candidates(*given, real=experiments._candidates):
        return [edit._replace(trust=edit.trust * (edit.manner != "overlay")) for edit in real(*given)]

    monkeypatch.setattr(experiments, "_candidates", candidates)
    made = planted_pictures(home[0] / "frame", "frame")
    first = conxp.explain_model(made.network, made.folder, preprocess=PREPARE, **home[1]).causes[0]
    assert first.words[0] == "red border" and first.experiment.manner != "overlay"


def test_a_second_run_shows_the_model_no_pictures(disc, home, monkeypatch):
    monkeypatch.setattr(Lab, "see", None)
    again = conxp.explain_model(disc.network, disc.folder / "labels.csv", preprocess=PREPARE, **home[1])
    assert again.summary() == disc.run.summary()


def test_a_saved_run_keeps_its_maps_and_finds_the_cause_in_a_new_picture(disc, tmp_path):
    disc.run.save(tmp_path / "run")
    first, loaded = disc.run.causes[0], conxp.load_run(tmp_path / "run").causes[0]
    row = disc.run.subject.images.keys.index(first.experiment.donors[0])
    assert (
        np.array_equal(loaded.where(row), first.where(row))
        and loaded.experiment.examples == first.experiment.examples
    )
    picture, middle = drawing(2001, 0, "disc")
    picture.save(tmp_path / "new.png")
    (cause, *_) = conxp.explain_model(
        disc.network, tmp_path / "new.png", from_run=tmp_path / "run", preprocess=PREPARE
    ).causes
    heat = cause.where(0)
    assert (
        cause.words == first.words
        and np.hypot(*(np.unravel_index(heat.argmax(), heat.shape) - middle[::-1])) < 14
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_from_a_checkpoint_to_a_fixed_checkpoint(disc, home, tmp_path, capsys, monkeypatch):
    def command(*words):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, words)])
        return stop.value.code or 0, capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    torch.save({f"module.{key}": value for key, value in disc.network.state_dict().items()}, "best.pt")
    model = "--model", "shortcuts:small_network"
    shared = disc.folder, *model, "--preprocess", STEPS, "--clip", home[1]["clip"], "--templates", "a {}"
    _, printed = command("explain", *shared, "--weights", "best.pt", "--out", "run")
    assert "Confirmed: pasted onto" in printed and "conxp fix run" in printed and "CXps" not in printed
    code, printed = command("fix", "run", *model, "--out", "fixed.safetensors")
    assert code == 0 and "Recommended" in printed
    assert command("fix", "run", *model, "--out", "best.pt")[0] == 1
    with monkeypatch.context() as patch:  # these are refused before any fitting
        patch.setattr(conxp, "fix", None)
        assert command("fix", "run", *model, "--out", "fixed.onnx")[0] == 1
        assert command("fix", "run", *model, "--force", "--out", "forced.pt")[0] == 1
    state, fixed = load_file("fixed.safetensors"), small_network().eval()
    fixed.load_state_dict({key.removeprefix("module."): value for key, value in state.items()}, strict=True)
    old = disc.network.state_dict()
    assert {key for key, value in fixed.state_dict().items() if not torch.equal(value, old[key])} == {
        "5.weight",
        "5.bias",
    }
    pictures, labels = fresh("disc")
    assert (answers(fixed, pictures) == labels).mean() > (
        answers(disc.network, pictures) == labels
    ).mean() + 0.1
    command("explain", *shared, "--weights", "fixed.safetensors", "--out", "after")
    compared = json.loads(command("compare", "run", "after", "--json")[1])
    assert compared["causes"][0]["status"] == "went" and len(compared["mended"]) > len(compared["broken"])
    assert "Went:\n" in command("compare", "run", "after")[1]
    assert "Nothing was written." in command("fix", "after", *model, "--out", "again.pt")[1]
    assert not (tmp_path / "again.pt").exists()
    (tmp_path / "examples").mkdir()
    for number, picture in enumerate(pictures[:20]):
        picture.save(f"examples/{number}.png")
    assert command("ask", "run", "examples", *model, "--fail-above", 0.1, "--pictures", "ask.png")[0] == 1
    assert (tmp_path / "ask.png").exists()


def paint_disc(picture):
    ImageDraw.Draw(picture).circle((40, 30), 7, "red")
    return picture


def test_ask_gives_one_verdict_for_each_kind_of_concept(disc):
    for concept in fresh("disc")[0][:20], paint_disc, "camera", "camera=b", disc.has[rows_of(disc.run)]:
        answer = conxp.ask(disc.run, concept)
        assert (answer.verdict, answer.cause.toward) == (
            "relied on",
            "dog",
        ) and answer.effect > 0.5 > answer.control
    assert conxp.ask(disc.run, lambda picture: picture).verdict == "not relied on"
    assert conxp.ask(disc.run, "weekday").verdict == "not relied on"


@pytest.mark.parametrize(
    ("concept", "message"),
    [
        ("camera=C", "The values are: A, B"),
        ("camera=A/B", "No image has 'A/B'"),
        ("camra=B", "no column 'camra'. It has: path, label, split, camera, weekday"),
        ("no/such/folder", "does not exist. If it is a phrase"),
        ("", "The concept is empty"),
    ],
)
def test_ask_says_what_is_wrong_with_a_concept(disc, concept, message):
    with pytest.raises(conxp.ConxpError, match=message):
        conxp.ask(disc.run, concept)


def test_a_column_is_not_taken_for_a_phrase_where_there_is_no_table(disc):
    with pytest.raises(conxp.ConxpError, match="came with no table"):
        conxp.ask(replace(disc.run, subject=replace(disc.run.subject, table="")), "camera=B")


def test_a_columns_rare_value_is_passed_over_and_a_nan_is_refused(disc, tmp_path):
    subject, table = disc.run.subject, tmp_path / "sites.csv"
    lines = (
        f"{name},{'AB'[row % 2] if row else 'rare'},{row or 'NaN'}"
        for row, name in enumerate(subject.images.names)
    )
    table.write_text("\n".join(["path,site,dose", *lines]))
    scene = scene_of(subject, np.arange(1, len(subject.images)))
    sites = resolve(subject, scene, "site", conxp.Column("site", table=table))
    assert {given.trait.words[0] for given in sites} == {"site=A", "site=B"}
    with pytest.raises(
        conxp.ConxpError, match=f"'dose' holds numbers, but NaN for {subject.images.names[0]}"
    ):
        resolve(subject, scene, "dose", conxp.Column("dose", table=table))


def test_a_run_without_clip_compares_with_one_that_has_it(disc):
    concepts = {"weekday": conxp.Column("weekday")}
    own = conxp.explain_model(
        disc.network, disc.folder / "labels.csv", preprocess=PREPARE, concepts=concepts, behaviors={}
    )
    first, mistakes = conxp.compare(own, disc.run).causes[0], len(disc.run.causes[0].mistakes)
    assert (first.words, first.status) == (disc.run.causes[0].words, "stayed")
    assert first.mistakes == (pytest.approx(mistakes, rel=0.15), mistakes)


def test_examples_that_mark_no_group_say_so(disc, monkeypatch):
    monkeypatch.setattr(progress, "note", (notes := []).append)
    marked, plain = fresh("disc")[0], fresh(None)[0]
    own_concepts({"sticker": marked[:20], "nothing": marked[:10] + plain[10:20]}, disc.run.subject)
    assert [note.split("'")[1] for note in notes if "no clear group" in note] == ["nothing"]


def test_examples_that_fall_in_no_clear_group_are_learnt_by_pasting(disc, monkeypatch):
    monkeypatch.setattr("conxp.causes.given.SHARP", 2)
    subject = disc.run.subject
    (trait,) = own_concepts({"sticker": fresh("disc")[0][:20]}, subject).traits
    assert (trait.has(subject.features) == disc.has[rows_of(disc.run)]).mean() > 0.95


def test_the_users_own_terms_get_proofs_without_clip(disc):
    concepts = {"sticker": fresh("disc")[0][:20], "weekday": conxp.Column("weekday")}
    run = conxp.explain_model(
        disc.network, disc.folder / "labels.csv", preprocess=PREPARE, concepts=concepts, clip="none/none"
    )
    top = run.behavior("cat", "dog").cxps[0]
    assert (str(top), top.guarantee, run.causes[0].evidence) == ("sticker(+)", "proved", "confirmed")


def test_a_class_is_no_shortcut(disc):
    answer = conxp.ask(disc.run, disc.run.subject.labels == 0)
    assert answer.cause is None or not conxp.fix(disc.run, answer).recommended


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_an_exported_model_has_its_modules_cause_and_onnx_is_fixed_as_onnx(disc, home, tmp_path):
    pictures, labels = fresh("disc")
    batch, first = torch.stack([*map(PREPARE, pictures)]), disc.run.causes[0]
    for form in "script", "onnx":
        path = str(exported(disc.network, form, tmp_path, batch[:1]))
        run = conxp.explain_model(
            path, disc.folder / "labels.csv", preprocess=PREPARE, behaviors={}, **home[1]
        )
        assert (run.causes[0].words, run.causes[0].evidence) == (first.words, "confirmed")
        assert np.array_equal(run.causes[0].mistakes, first.mistakes)
    fixed = run_file(conxp.fix(run).save(tmp_path / "fixed.onnx"), batch).argmax(1).numpy()
    assert (fixed == labels).mean() > (answers(disc.network, pictures) == labels).mean() + 0.1


def test_a_less_clear_group_stands_once_the_pictures_confirm_it(disc, home, monkeypatch):
    """As a varied background is. Its name fits fairly, which alone would not do."""
    sharp_traits = finding.sharp_traits
    monkeypatch.setattr(finding, "sharp_traits", lambda *of: [replace(sharp_traits(*of)[0], sharpness=0.86)])
    monkeypatch.setattr(Lexicon, "fits", lambda self, _: np.full(len(self.concepts), 0.35))
    monkeypatch.setattr(Lexicon, "is_class", lambda *_: False)
    first = conxp.explain_model(disc.network, disc.folder, preprocess=PREPARE, **home[1]).causes[0]
    assert (first.trait.sharpness, first.evidence, len(first.rows)) == (0.86, "confirmed", disc.has.sum())
