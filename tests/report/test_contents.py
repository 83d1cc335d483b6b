"""What the report says and keeps, as far as it takes no browser to tell."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from made_up import CLASSES, made_up_run
from pages import cli, typed
from shortcuts import planted_features

import conxp
from conxp.models.classifier import Classifier, Source
from conxp.report.places import outline
from conxp.report.templating import share
from conxp.runs.steps import Steps
from conxp.wording import percent


def text_of(page):
    return " ".join(re.sub(r"<(style|script).*?</\1>|<[^>]*>", "", page, flags=re.S).split())


def thumbnails(path):
    return set(re.findall(r'base64,([^"]+)', path.read_text()))


def test_thumbnails_outlive_their_images_and_are_never_of_another_file(tmp_path, capsys):
    run, folder = made_up_run(tmp_path / "images"), tmp_path / "run"
    run.save(folder)
    before = thumbnails(conxp.write_report(folder))
    (tmp_path / "images").rename(tmp_path / "moved")
    assert cli(capsys, "report", folder)[0] == 0
    assert thumbnails(folder / "report.html") == before and len(before) == 300

    run.save(folder, overwrite=True)
    assert not (folder / "report.html").exists()
    assert "leaves out" in cli(capsys, "report", folder)[2]
    assert (
        not thumbnails(folder / "report.html")
        and "300 thumbnails left" in (folder / "report.html").read_text()
    )
    shutil.copy(tmp_path / "moved" / "00001.bmp", tmp_path / "moved" / "00002.bmp")
    cli(capsys, "report", folder, "--images", tmp_path / "moved")
    assert thumbnails(folder / "report.html") < before
    assert "1 thumbnail left" in (folder / "report.html").read_text()
    code, _, error = cli(capsys, "report", folder, "--out", folder / "manifest.json")
    assert code == 1 and ".html" in error and conxp.load_run(folder).behaviors


@pytest.mark.parametrize(
    "options", [{"eraser": "splice"}, {"eraser": "leace"}, {"assume_monotone": True}, {"labelled": False}]
)
def test_every_kind_of_run_has_its_own_guarantee_and_a_command_that_works(
    options, tmp_path, capsys, monkeypatch
):
    run = made_up_run(count=150, limit=10, **options)
    run.save(tmp_path / "run")
    text = text_of(conxp.write_report(tmp_path / "run").read_text())
    assert set(re.findall(r"All are (\w+)", text)) == {
        "assumed" if "assume_monotone" in options else "proved"
    }
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("conxp.report.plots.save_tables", lambda *_: None)  # the plots take seconds
    printed = typed(capsys, re.search(r"conxp analyze .*? --out analysis", text)[0].replace("&#39;", "'"))
    assert printed.startswith(run.behaviors[0].name)
    assert f"Wrote {12 + options.get('labelled', True)} tables" in printed


def test_a_run_whose_head_was_code_still_has_its_findings(tmp_path):
    run = made_up_run(count=18)
    replace(run, subject=replace(run.subject, head=lambda x: run.subject.head(x))).save(tmp_path / "run")
    assert "changes the answer (proved)" in text_of(conxp.write_report(tmp_path / "run").read_text())


def test_each_of_a_few_images_is_told_with_the_class_that_results():
    run = made_up_run(count=18)
    features, weight, expected = run.subject.features, run.subject.head.weight.numpy(), []
    for behavior in run.behaviors:
        for row, result in zip(behavior.rows, behavior.results, strict=True):
            if result.outcome == "explained":
                erased = np.isin(range(8), result.cxps[0].concepts)
                expected.append(
                    CLASSES[(weight @ np.where(erased, features.mean(0), features[row])).argmax()]
                )
    assert (
        re.findall(r"changes the answer to (\w+) \(proved", text_of(conxp.report_html(run))) == expected != []
    )


def test_the_metrics_are_those_of_the_analysis():
    run = made_up_run(count=150)
    expected = [
        (f"{row.listed:,}", percent(row.within, row.listed))
        for behavior in run.behaviors
        for kind in ("cxp", "axp")
        for frame in [conxp.analyze(run, behavior).cumulative_coverage()]
        for row in frame[(frame["kind"] == kind) & (frame["k"] <= 3)].tail(1).itertuples()
    ]
    assert (
        re.findall(r"In all, (\S+) are listed for these images, and (\S+)", text_of(conxp.report_html(run)))
        == expected
    )


def test_the_worst_class_and_cell_are_counted_on_the_held_out_images():
    run = planted_features().run
    subject, summary = run.subject, run.summary()
    counts = np.zeros((3, 3), int)
    np.add.at(counts, (subject.labels[450:], subject.predictions[450:]), 1)
    worst = counts.diagonal().argmin()
    assert summary["by_class"][0] == {
        "label": CLASSES[worst],
        "images": 150,
        "right": counts[worst, worst],
    }
    assert {(cell["label"], cell["predicted"]): cell["images"] for cell in summary["confusion"]} == {
        (CLASSES[label], CLASSES[answer]): counts[label, answer] for label, answer in np.argwhere(counts)
    }
    np.fill_diagonal(counts, 0)
    assert [cell["images"] for cell in summary["worst_cells"]] == sorted(counts[counts > 0], reverse=True)
    assert sum(cell["causes"].get("stamp", 0) for cell in summary["worst_cells"]) == len(
        run.causes[0].mistakes
    )


@pytest.mark.parametrize(
    "source, expected",
    [
        (Source("timm:resnet18", "w.pt"), "conxp fix run --cause stamp --out fixed.safetensors"),
        (Source("/m.onnx"), "conxp fix run --cause stamp --out fixed.onnx"),
        (Source("/a b.pt2"), "conxp fix run --model '/a b.pt2' --cause stamp --out fixed.safetensors"),
        (
            Source("timm:x", preprocess="a:b"),
            "conxp fix run --preprocess a:b --cause stamp --out fixed.safetensors",
        ),
        (Source(), "conxp.fix(run, 'stamp').save('fixed.safetensors')"),
    ],
)
def test_the_fix_names_whatever_a_saved_run_may_not_load(stamped, source, expected):
    images = replace(stamped.subject.images, root=Path("images"))
    subject = replace(stamped.subject, images=images, classifier=Classifier("model", "m", source=source))
    steps = Steps(replace(stamped, subject=subject), Path("run"))
    assert steps.fix(stamped.causes[0]) == expected and steps.fix() is None  # it is only likely


@pytest.fixture(scope="module")
def stamped():
    return planted_features().run


def test_a_likely_cause_offers_a_fix_that_runs(stamped, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stamped.save("run")
    command = re.search(r"conxp fix .*?safetensors", text_of(conxp.write_report("run").read_text()))[0]
    assert shlex.split(command)[2] == str(tmp_path / "run")
    assert "Recommended" in typed(capsys, f"{command} --report fixed.html")
    assert 'Refitted to ignore "stamp"' in text_of(Path("fixed.html").read_text())


@pytest.mark.parametrize(("shared", "cards"), [(True, 1), (False, 2)])
def test_a_cause_leads_only_if_it_adds_a_mistake(stamped, shared, cards):
    stamp = stamped.causes[0]
    first = replace(stamp, mistakes=stamp.mistakes[1:])
    second = replace(stamp, trait=replace(stamp.trait, words=("mark",)), mistakes=stamp.mistakes[shared:5])
    page = conxp.report_html(replace(stamped, causes=(first, second)))
    assert page.count('class="card finding harmful"') == cards and 'id="cause=mark"' in page
    assert ("stamp is behind all of these mistakes too" in text_of(page)) == shared


def test_a_fix_is_shown_with_what_each_class_gains_or_loses(stamped, tmp_path):
    fixed = conxp.fix(stamped, "stamp")
    scores = fixed.scores["by class"]
    scores["fox"] = scores["fox"]._replace(after=scores["fox"].before - 1)
    text = text_of(conxp.write_report(stamped, tmp_path / "r.html", fix=fixed).read_text())
    shown = re.findall(r"(\w+?)(\d+) → (\d+) of 150 right", text)
    assert {name: (int(before), int(after)) for name, before, after in shown} == {
        name: (score.before, score.after) for name, score in scores.items()
    }
    assert shown[0][0] == "fox" and fixed.reason in text
    with pytest.raises(conxp.ConxpError, match="another run"):
        conxp.write_report(made_up_run(count=18), tmp_path / "r.html", fix=fixed)


def test_an_outline_follows_half_the_peak():
    heat = np.zeros((10, 20))
    heat[2:4, 15:] = 1
    points = np.array(re.findall(r"([\d.]+),([\d.]+)", outline(heat)), float)
    assert [*points.min(0), *points.max(0)] == [75, 20, 100, 40]


def test_a_share_is_never_rounded_to_all_or_none():
    shown = [share(*counts) for counts in ((3, 4), (1, 1000), (999, 1000), (20, 20))]
    assert shown == ["3 of 4", "1 of 1,000 (<1%)", "999 of 1,000 (99%)", "20 of 20 (100%)"]
    assert [percent(count, 10_000, 1) for count in (1, 7806, 9999)] == ["<0.1%", "78.1%", "99.9%"]
