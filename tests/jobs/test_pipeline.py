"""`explain_model`, the saved run and the command line, on a toy CLIP."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from toy import WORDS, save_clip, save_images

import conxp
from conxp import ConxpError
from conxp.cli import main
from conxp.data.cache import cache_folder
from conxp.models.embedding import CACHE_KIND
from conxp.runs import selection

FIRST_FORMAT = Path(__file__).parents[1] / "data" / "run-v1"


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONXP_CACHE", str(folder / "cache"))
        yield save_clip(folder / "clip"), save_images(folder / "images", 20)


@pytest.fixture(scope="module")
def run(toy):
    return conxp.explain_model(*toy, templates=["a {}"], limit=20, eraser="ortho")


@pytest.fixture
def cli(toy, capsys):
    def call(*arguments, images=toy[1]):
        with pytest.raises(SystemExit) as stop:
            main(
                [
                    "explain",
                    str(images),
                    "--model",
                    toy[0],
                    "--templates",
                    "a {}",
                    "--eraser",
                    "ortho",
                    *map(str, arguments),
                ]
            )
        return stop.value.code, *capsys.readouterr()

    return call


def test_a_name_that_starts_with_a_tilde_is_a_file_like_any_other(toy, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(toy[1], "~x.images")
    Path("~x.csv").write_text("\n".join(WORDS))
    assert cli("--concepts", "~x.csv", "--out", "~x.run", "--report", "~x.html", images="~x.images")[0] == 0
    run = conxp.load_run("~x.run", images="~x.images")
    assert run.behaviors[0].words == tuple(WORDS) and Path("~x.html").is_file()
    assert conxp.export_csv(run, "~x.tables")[0] == Path("~x.tables/behaviors.csv")
    with pytest.raises(ConxpError, match="no checkpoint file"):
        conxp.explain_model("torch.nn:Identity", "~x.images", weights="~x.pt")
    monkeypatch.setenv("CONXP_CACHE", "~x.cache")
    assert cache_folder() == Path("~x.cache")


def test_the_classifier_is_open_clips(toy, run):
    import open_clip

    model, _, preprocess = open_clip.create_model_and_transforms(toy[0])
    assert run.subject.classes == ("blue sky", "green field", "red")
    prompts, images = run.subject.about["prompts"], run.subject.images
    weights = open_clip.build_zero_shot_classifier(
        model.eval(), open_clip.tokenize, run.subject.classes, prompts
    )
    with torch.no_grad():
        batch = torch.stack([preprocess(images.open(row)) for row in range(len(images))])
        logits = model.logit_scale.exp() * model.encode_image(batch, normalize=True) @ weights
    np.testing.assert_allclose(
        run.subject.head(torch.tensor(run.subject.features).double()), logits, atol=1e-4
    )
    assert run.subject.predictions.tolist() == logits.argmax(1).tolist()


def test_reported_flips_replay_by_least_squares(run):
    subject, replayed = run.subject, 0
    for behavior in run.behaviors:
        vectors, features = run.concepts(behavior).vectors, subject.features[behavior.rows].astype(float)
        strengths = (features - subject.features.mean(0, dtype=float)) @ vectors.T
        assert np.array_equal(behavior.signs, np.sign(strengths))
        for finding in behavior.cxps:
            removed = strengths * np.isin(np.arange(len(vectors)), finding.concepts)
            edited = features - np.linalg.lstsq(vectors, removed.T)[0].T
            after = subject.head(torch.tensor(edited)).argmax(1).numpy()
            assert (after != subject.predictions[behavior.rows]).sum() == finding.flipped
            replayed += 1
    assert replayed


def test_the_vocabulary_is_the_shortest_that_explains_enough(run, monkeypatch):
    monkeypatch.setattr(selection, "SMALLEST", 1)
    for behavior in run.behaviors:
        size = len(run.select_vocabulary(behavior))
        counts = [
            run.explain(behavior, run.pool.concepts.take(run.order[:n]), limit=2).explained
            for n in range(1, size + 1)
        ]
        assert max(counts[:-1], default=0) < min(0.8 * len(behavior), counts[-1])
    assert not {"red", "dark red", "blue", "sky", "green fields"} & set(
        run.pool.concepts.take(run.order).words
    )


def test_images_left_out_have_no_say_in_the_ordering(run):
    features = run.subject.features.copy()
    features[30:] = np.random.default_rng(0).normal(size=features[30:].shape)
    subjects = run.subject, replace(run.subject, features=features)
    first, second = (selection.order_pool(s, run.pool, run.settings, np.arange(30)) for s in subjects)
    assert np.array_equal(first, second)


def same(first, second):
    assert first.summary() == second.summary()
    for one, other in zip(first.behaviors, second.behaviors, strict=True):
        assert [(r.axps, r.cxps) for r in one.results] == [(r.axps, r.cxps) for r in other.results]
        assert np.array_equal(one.rows, other.rows) and np.array_equal(one.signs, other.signs)


def test_a_run_opens_after_a_move_with_its_images_gone(toy, tmp_path):
    images = shutil.copytree(toy[1], tmp_path / "images")
    (images / "red/00.png").rename(images / "red" / os.fsdecode(b"caf\xe9.png"))
    run = conxp.explain_model(toy[0], images, templates=["a {}"], concepts=WORDS, out=tmp_path / "run")
    shutil.rmtree(images)
    loaded = conxp.load_run((tmp_path / "run").rename(tmp_path / "moved"))
    same(run, loaded)
    assert loaded.subject.images.names == run.subject.images.names
    assert [b.results for b in loaded.behaviors] == [b.results for b in run.behaviors]
    same(run, replace(loaded, behaviors=tuple(map(loaded.explain, loaded.behaviors))))


def test_clips_embeddings_are_kept_where_a_run_has_them(run, tmp_path):
    embeddings = run.subject.features.astype(np.float16)
    replace(run, subject=replace(run.subject, clip_embeddings=embeddings)).save(tmp_path)
    assert np.array_equal(conxp.load_run(tmp_path).subject.clip_embeddings, embeddings)
    with pytest.raises(ConxpError, match="not a folder"):
        conxp.load_run(tmp_path, images=tmp_path / "absent")


def test_classes_that_no_image_has_are_named(cli):
    _, out, _ = cli("--classes", "birds,red,blue sky,green field", "--concepts", "fur,", "--no-report")
    assert "which no image has: birds." in out and "with 1 word and" in out


def test_the_first_format_still_opens():
    run = conxp.load_run(FIRST_FORMAT)
    behavior = run.behavior("ant", "bee")
    assert (len(behavior), behavior.words) == (2, ("fur", "glass", "snow"))
    assert run.explain(behavior, behavior.vocabulary).cxps == behavior.cxps != ()


def test_newer_damaged_and_foreign_runs_are_refused(tmp_path):
    folder = shutil.copytree(FIRST_FORMAT, tmp_path / "run")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "results.parquet").write_bytes(b"")
    cases = {json.dumps(manifest): "results.parquet", json.dumps(manifest | {"version": 99}): "Upgrade"}
    for content, cause in (cases | {"{": "damaged", "[]": "another program"}).items():
        (folder / "manifest.json").write_text(content)
        with pytest.raises(ConxpError, match=cause):
            conxp.load_run(folder)


def test_nothing_is_overwritten_unasked(run, tmp_path):
    run.save(tmp_path / "run")
    (tmp_path / "run/notes.txt").write_text("mine")
    with pytest.raises(ConxpError, match="--overwrite"):
        run.save(tmp_path / "run")
    run.save(tmp_path / "run", overwrite=True)
    assert (tmp_path / "run/notes.txt").read_text() == "mine"
    for other in tmp_path, tmp_path / "run/notes.txt":
        with pytest.raises(ConxpError, match=r"something other|not a folder"):
            run.save(other, overwrite=True)


@pytest.mark.parametrize("step", range(10))
def test_saving_continues_after_a_failure_at_any_step(run, tmp_path, monkeypatch, step):
    steps, rename = iter(range(99)), Path.replace

    def failing(path, target):
        if next(steps) == step:
            raise OSError(28, "No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(ConxpError, match="No space"):
        run.save(tmp_path)
    with pytest.raises(ConxpError, match="interrupted"):
        conxp.load_run(tmp_path)
    run.save(tmp_path)
    same(run, conxp.load_run(tmp_path))


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_the_same_command_continues_after_kill_9(toy, tmp_path):
    images = save_images(tmp_path / "images", 30, start=100)
    options = {"templates": ["a {}"], "concepts": WORDS, "limit": 2, "out": str(tmp_path / "run")}
    script = f"""
import os, conxp, conxp.data.cache
conxp.data.cache.SECONDS_PER_SHARD, sync, calls = 0, os.fsync, iter(range(99))
os.fsync = lambda file: os.kill(os.getpid(), 9) if next(calls) == 2 else sync(file)
conxp.explain_model({toy[0]!r}, {str(images)!r}, **{options!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    continued = conxp.explain_model(toy[0], images, **options)
    for shard in (cache_folder() / CACHE_KIND).rglob("*.safetensors"):
        shard.unlink()
    same(continued, conxp.explain_model(toy[0], images, **options, overwrite=True))


def test_json_is_one_object_that_matches_python(cli, run):
    code, out, _ = cli("--json", "--limit", 20)
    behaviors = json.loads(out)["behaviors"]
    assert code == 0 and behaviors == run.summary()["behaviors"]
    assert {"label", "predicted", "images", "explained", "vocabulary", "axps", "cxps"} <= set(behaviors[0])
    assert {"concepts", "guarantee", "coverage", "flips"} <= set(behaviors[0]["cxps"][0])


def test_users_words_are_printed_as_text(cli, toy, tmp_path):
    images = shutil.copytree(toy[1], tmp_path / "images")
    (images / "red" / "\x1b[2J.png").touch()
    code, out, err = cli("--concepts", "[bold]fur,:smile:,snow", "--names", "red=[/red]", images=images)
    assert code == 0 and "[bold]fur, :smile:, snow" in out and "[/red]" in out
    assert "Files skipped: 1" in err and "\x1b" not in err


def test_words_are_encoded_on_the_device_that_was_asked_for(toy, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    run = conxp.explain_model(
        *toy, templates=["a {}"], concepts=["pebble", "moss"], device="cpu", behaviors={}
    )
    assert run.pool.concepts.vectors.shape == (2, 48)


def test_an_unlabelled_folder(cli, toy):
    _, out, _ = cli("--classes", "sea, grass", "--json", images=toy[1] / "red")
    behaviors = json.loads(out)["behaviors"]
    assert {b["label"] for b in behaviors} == {None} and sum(b["images"] for b in behaviors) == 20


@pytest.mark.parametrize(
    "inside, arguments, cause",
    [
        ("", ["--label", "gren field"], "Did you mean 'green field'"),
        ("", ["--concepts", "fur,Red"], "also a class"),
        ("", ["--concepts", "absent.txt"], "Cannot read absent.txt"),
        ("", ["--classes", "red,sea"], "every class"),
        ("", ["--eraser", "orto"], "eraser must be one of"),
        ("", ["--limit", "0"], "above 0"),
        ("", ["--size", "60"], "smaller --size"),
        ("", ["--device", "gpu"], "device"),
        ("red", [], "two classes"),
        ("red/00.png", ["--classes", "a,b"], "only one"),
    ],
)
def test_problems_that_make_no_sense_get_a_message(cli, toy, inside, arguments, cause):
    code, out, err = cli(*arguments, images=toy[1] / inside)
    assert (code, out) == (1, "") and cause in err


def test_help_and_a_cached_run_load_no_more_than_they_need(toy, run):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import conxp.__main__"
    again = ["explain", str(toy[1]), "--model", toy[0], "--templates", "a {}", "--limit", "2"]
    conxp.explain_model(*toy, templates=["a {}"], limit=2)
    for arguments, heavy in (["--help"], "numpy"), (again, "open_clip"):
        done = subprocess.run(
            [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
        )
        assert heavy not in done.stdout.split() and "typer" in done.stdout.split()


def test_the_report_is_written_though_the_reader_of_the_output_has_gone(cli, tmp_path, monkeypatch):
    def closed(*_):
        raise BrokenPipeError

    monkeypatch.setattr("conxp.cli.printing.print_run", closed)
    with pytest.raises(BrokenPipeError):
        cli("--out", tmp_path / "run")
    assert (tmp_path / "run" / "report.html").exists()


def test_ctrl_c_prints_what_was_found_and_saves_no_half_run(cli, tmp_path, monkeypatch):
    real, calls = conxp.explain_all, []

    def interrupted_on_the_second(*arguments, **options):
        calls.append(real(*arguments, **options))
        return (
            [replace(result, stopped="interrupt") for result in calls[-1]] if len(calls) == 2 else calls[-1]
        )

    monkeypatch.setattr("conxp.runs.run.explain_all", interrupted_on_the_second)
    code, printed, errors = cli("--json", "--out", tmp_path / "run")
    assert code == 130 and "Interrupted" in errors
    assert len(json.loads(printed)["behaviors"]) == 2 and not (tmp_path / "run").exists()
