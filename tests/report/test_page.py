"""The report of a network that has learnt a painted disc, and of harder runs, in a real browser."""

import io
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import torch
from made_up import CLASSES, made_up_run
from pages import HOSTILE_CLASSES, HOSTILE_WORDS, SCRIPT, cli, hostile_run, typed
from PIL import Image
from shortcuts import drawing, planted_features, planted_pictures, rows_of
from toy import save_clip

import conxp
from conxp.pixels.lab import Lab

expect = pytest.importorskip("playwright.sync_api").expect
MODEL = "shortcuts:small_network"


@pytest.fixture(scope="module")
def disc(tmp_path_factory):
    home = tmp_path_factory.mktemp("disc")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONXP_CACHE", str(home / "cache"))
        made = planted_pictures(home / "my images")
        torch.save(made.network.state_dict(), home / "best.pt")
        options = {"clip": save_clip(home / "clip"), "templates": ["a {}"], "weights": home / "best.pt"}
        made.saved = home / "my run"
        made.run = conxp.explain_model(
            MODEL, made.folder, preprocess="size=64,crop=none,mean=0,std=1", out=made.saved, **options
        )
        made.page, made.word = made.saved / "report.html", made.run.causes[0].words[0]
        yield made


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    return hostile_run(tmp_path_factory.mktemp("hostile") / "it's <b>")


def listed(page, title=" image"):
    """The paths in the open gallery, once it has this title."""
    expect(page.locator("#gallery-title")).to_contain_text(title)
    while page.locator("#more").is_visible():
        page.locator("#more").click()
    return set(
        page.locator("#tiles .tile").evaluate_all(
            "all => all.map(a => new URLSearchParams(a.hash.split('?')[1]).get('open'))"
        )
    )


def named(run, rows):
    return set(np.array(run.subject.images.names)[rows])


def marks(tile, middle):
    """Its outline reaches the disc with this middle, and spans under a quarter of the picture."""
    box = tile.locator("path").last.evaluate("p => ['x', 'y', 'width', 'height'].map(k => p.getBBox()[k])")
    corner, size = np.reshape(box, (2, 2)) / 100 * (80, 64)
    return np.linalg.norm(middle - middle.clip(corner, corner + size)) < 7 and size.prod() < 80 * 64 / 4


def overflows(page, width):
    page.eval_on_selector_all("details", "all => all.forEach(details => details.open = true)")
    wide = "[...document.querySelectorAll('dialog[open]')].some(d => d.scrollWidth > d.clientWidth)"
    return page.evaluate("document.documentElement.scrollWidth") > width or page.evaluate(wide)


def test_with_no_script_the_first_card_names_shows_and_tests_the_cause(visit, disc):
    page, cause = visit(disc.page, java_script_enabled=False), disc.run.causes[0]
    card, (images, turned, control) = page.locator(".finding").first, cause.turned
    right, judged = disc.run.subject.accuracy
    assert f"right on {right} of {judged} held-out" in page.locator("header").inner_text()
    assert (
        "360 images in 3 classes: 180 for training, and 180 held out" in page.locator("header").inner_text()
    )
    assert str(disc.folder) in page.locator("header").inner_text()
    assert f"behind {len(cause.mistakes)} of the {judged - right} mistakes" in card.inner_text()
    assert (
        f"{images} other images, it turns {turned} into dog; a control patch turns {control}"
        in card.inner_text()
    )
    captions = card.locator("figcaption").all_inner_texts()[:6]
    assert [caption == "called dog" for caption in captions] == [False, True, False] * 2
    command = card.locator(".command").bounding_box()
    assert command["y"] + command["height"] < 850


def test_the_outline_is_around_the_painted_disc(visit, disc):
    marked = visit(disc.page).locator(".finding").first.locator(".shot:has(svg)").all()
    assert len(marked) >= 2
    for shot in marked:
        row = int(Path(shot.locator("img").get_attribute("alt")).stem)
        assert marks(shot, drawing(row, row % 3, "disc")[1])
        box = shot.locator("svg").bounding_box()
        assert box["width"] / box["height"] == pytest.approx(80 / 64, abs=0.02)


def test_the_commands_work_as_they_are_copied(visit, disc, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = visit(disc.page, permissions=["clipboard-read"])
    page.locator(".finding .copy").first.click()
    assert "Recommended" in typed(capsys, page.evaluate("navigator.clipboard.readText()"))
    assert (tmp_path / "fixed.safetensors").exists()
    page.locator(".finding .tile:not(:has(svg))").first.click()
    expect(page.locator("#viewer")).to_be_visible()
    query, again = page.locator("#viewer .command code").all_inner_texts()
    assert "CXp" in typed(capsys, query) and "1 image" in typed(capsys, again)


def test_every_cell_opens_its_images_and_filters_them_by_a_concept(visit, disc):
    page, subject = visit(disc.page), disc.run.subject
    for cell, (label, answer) in zip(page.locator(".matrix tbody td").all(), np.ndindex(3, 3), strict=True):
        inside = subject.judged & (subject.labels == label) & (subject.predictions == answer)
        assert int(cell.inner_text()) == inside.sum()
        if inside.any():
            cell.click()
            assert listed(page, f"{CLASSES[label]}, called {CLASSES[answer]}") == named(disc.run, inside)
            page.keyboard.press("Escape")
    page.locator(".score", has_text="cat").click()
    cats, has = subject.judged & (subject.labels == 0), disc.run.causes[0].trait.has(subject.features)
    page.get_by_role("combobox", name="With", exact=True).select_option(disc.word)
    assert listed(page, f"with {disc.word}") == named(disc.run, cats & has)
    page.locator("[name=with]").select_option("")
    page.locator("[name=without]").select_option(disc.word)
    assert listed(page, f"without {disc.word}") == named(disc.run, cats & ~has)
    shared = visit(disc.page, at="#" + urlsplit(page.url).fragment)
    assert listed(shared) == named(disc.run, cats & ~has)


def test_the_keyboard_leads_to_each_images_own_explanations_and_back(visit, disc):
    page, behavior = visit(disc.page), disc.run.behaviors[0]
    page.goto(disc.page.as_uri() + "#behavior=" + behavior.name.replace(" ", "%20"))
    link = page.locator(".behavior[open] .links a")
    link.press("Enter")
    assert listed(page) == named(disc.run, behavior.rows)
    first = page.locator("#tiles .tile").first
    first.press("Enter")
    for name in page.locator("#tiles .tile small:last-child").all_inner_texts()[:4]:
        expect(page.locator("#image code").first).to_have_text(str(disc.folder / name))
        place = behavior.rows.tolist().index(disc.run.subject.images.names.index(name))
        for kind, found in ("CXp", behavior.results[place].cxps), ("AXp", behavior.results[place].axps):
            lines = [line.locator("a").all_inner_texts() for line in page.locator(f".{kind} li").all()]
            expected = [[behavior.words[j] for j in each.concepts] for each in found[:3] if each.concepts]
            assert [[word.removeprefix("lack of ") for word in line] for line in lines] == expected
        assert (
            unquote(page.get_by_text("Open the original").get_attribute("href"))
            == f"file://{disc.folder / name}"
        )
        page.keyboard.press("ArrowRight")
    page.keyboard.press("Escape")
    expect(first).to_be_focused()
    page.keyboard.press("Escape")
    expect(link).to_be_focused()


def test_on_a_phone_in_the_dark_a_tap_opens_an_image_and_its_map(visit, disc):
    page = visit(disc.page, 360, has_touch=True, is_mobile=True, color_scheme="dark")
    assert not overflows(page, 360)
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 27)"
    page.locator(".finding .tile").first.tap()
    expect(page.locator("#image svg")).to_be_visible()
    assert page.locator("#image img").bounding_box()["width"] > 300 and not overflows(page, 360)
    page.get_by_text(f"Mark {disc.word}").tap()
    expect(page.locator("#image svg")).to_have_count(0)
    page.locator("#viewer .close").tap()
    expect(page.locator("#viewer")).to_be_hidden()


def test_every_link_leads_somewhere(visit, disc):
    page = visit(disc.page)
    dead = page.evaluate(
        """[...new Set([...document.querySelectorAll("main a, nav a")].map(a => a.hash))].filter(hash => {
            location.replace(hash);
            show();
            return !(byId(hash.slice(1)) || viewer.open || (gallery.open && byId("tiles").children.length));
        })"""
    )
    assert dead == [] and page.locator("main a").count() > 50


def test_a_saved_run_needs_no_model_and_gives_the_same_page(disc, tmp_path, monkeypatch):
    monkeypatch.setattr(Lab, "_model", property(lambda _: pytest.fail("loaded the model")))
    assert conxp.write_report(disc.saved, tmp_path / "r.html").read_text() == disc.page.read_text()


def test_no_thumbnails_leaves_out_every_picture(visit, disc, tmp_path, capsys):
    cli(capsys, "report", disc.saved, "--no-thumbnails", "--out", tmp_path / "r.html")
    assert not re.search(r"data:image|/9j/", (tmp_path / "r.html").read_text())
    page = visit(tmp_path / "r.html")
    assert "Confirmed" in page.locator(".finding").first.inner_text()
    page.locator(".finding .links a").first.click()
    assert listed(page) == named(disc.run, disc.run.causes[0].mistakes)
    page.locator("#tiles .tile").first.click()
    expect(page.get_by_text("Open the original")).to_be_visible()
    assert page.locator("img, svg").count() == 0


def test_one_photograph_gets_its_map_and_keeps_it(visit, disc, tmp_path):
    number = int(rows_of(disc.run)[np.intersect1d(disc.run.causes[0].mistakes, disc.run.causes[0].rows)[0]])
    picture, middle = drawing(number, number % 3, "disc")
    picture.save(tmp_path / "new.bmp")
    conxp.explain_model(MODEL, tmp_path / "new.bmp", from_run=disc.saved, out=tmp_path / "run")
    first = (tmp_path / "run/report.html").read_text()
    (tmp_path / "new.bmp").unlink()
    assert conxp.write_report(tmp_path / "run").read_text() == first
    page = visit(tmp_path / "run/report.html", 360)
    single = page.locator("#findings > :first-child")
    assert f"Erasing {disc.word} changes the answer to {CLASSES[number % 3]} (proved)" in single.inner_text()
    assert marks(single, middle)
    assert "conxp fix" not in first and not overflows(page, 360)


@pytest.mark.parametrize("width", [360, 1366])
def test_names_stay_text_and_nothing_overflows(visit, hostile, tmp_path, capsys, width):
    hostile.save(tmp_path / "a 'run'")
    page = visit(conxp.write_report(hostile, folder=tmp_path / "a 'run'"), width)
    assert set(HOSTILE_WORDS) <= set(page.locator(".shelf bdi").all_text_contents())
    assert not overflows(page, width)
    page.locator(".score", has_text="onerror").click()
    assert len(listed(page, HOSTILE_CLASSES[2])) == 100
    page.locator("[name=with]").select_option("__proto__")
    strong = hostile.subject.features[:, 4] > hostile.subject.center[4]
    assert len(listed(page, "__proto__")) == strong[2::3].sum() and not overflows(page, width)
    page.locator("#tiles .tile", has_text="$(x)").first.click()
    assert Path(unquote(urlsplit(page.get_by_text("Open the original").get_attribute("href")).path)).exists()
    assert "$(x)" in typed(capsys, page.locator("#viewer .command code").inner_text())
    assert not overflows(page, width) and page.title() == f"conxp report: {SCRIPT}"
    assert (
        page.locator("script").count() == 3
        and page.locator("img:not([src^='data:']), body style").count() == 0
    )


def test_a_causes_names_stay_text(visit, disc, tmp_path):
    words = (HOSTILE_WORDS[1], HOSTILE_CLASSES[2])
    cause = replace(disc.run.causes[0], trait=replace(disc.run.causes[0].trait, words=words))
    page = visit(conxp.write_report(replace(disc.run, causes=(cause,)), tmp_path / "r.html"), 360)
    assert words[0] in page.locator(".finding h2").first.inner_text() and not overflows(page, 360)
    page.locator(".cells p a").first.click()
    expect(page.locator(".finding:target")).to_be_in_viewport()
    page.locator(".finding .tile").first.click()
    expect(page.locator("[aria-pressed=true]")).to_have_text(f"Mark {words[0]}")
    assert page.locator("script").count() == 3 and not overflows(page, 360)


def test_a_notebook_shows_the_page_and_the_findings(visit, disc, hostile, tmp_path):
    (tmp_path / "book.html").write_text(
        disc.run._repr_html_() + hostile.behaviors[0]._repr_html_(), "utf-8-sig"
    )
    page = visit(tmp_path / "book.html")
    assert page.locator("script").count() == 0 and SCRIPT in page.locator("p").inner_text()
    assert str(hostile.behaviors[0].cxps[0]) in page.locator("td").all_inner_texts()
    frame = page.frame_locator("iframe")
    assert frame.locator(".finding code").first.inner_text().startswith("conxp.fix(run")
    frame.locator(".finding .links a").first.click()
    assert listed(frame) == named(disc.run, disc.run.causes[0].mistakes)
    frame.locator("#gallery .close").click()
    expect(frame.locator("#gallery")).to_be_hidden()
    expect(frame.locator("h1")).to_be_attached()


def test_a_run_of_the_first_format_opens_whole(visit, tmp_path):
    run = conxp.load_run(Path(__file__).parents[1] / "data" / "run-v1")
    page = visit(conxp.write_report(run, tmp_path / "r.html"), 360)
    assert page.locator(".single").count() == sum(map(len, run.behaviors)) and not overflows(page, 360)
    for behavior, section in zip(run.behaviors, page.locator(".behavior").all(), strict=True):
        counts = section.locator(".cxp td:nth-child(3)").all_inner_texts()
        assert counts == [str(cxp.flipped) for cxp in behavior.cxps]


def test_the_mistakes_that_no_cause_is_behind_are_counted_and_open(visit, disc):
    page, subject = visit(disc.page), disc.run.subject
    wrong = set(np.flatnonzero(subject.judged & (subject.labels != subject.predictions)))
    left = sorted(wrong.difference(*(cause.mistakes for cause in disc.run.causes)))
    assert f"{len(left)} of the {len(wrong)} mistakes" in page.locator("#other-mistakes h2").inner_text()
    page.locator("#other-mistakes a").click()
    assert listed(page) == named(disc.run, left)


def test_no_clear_cause_leads_to_the_doubtful_labels(visit, tmp_path):
    run = planted_features("wrong labels").run
    page = visit(conxp.write_report(run, tmp_path / "r.html"))
    assert page.locator("#findings h2").first.inner_text().startswith("No clear cause for the")
    page.locator("article", has_text="labels may be wrong").get_by_text("All of them").click()
    assert listed(page) == named(run, run.advice.wrong_labels)


def test_past_the_budget_the_originals_stand_in(visit, tmp_path, monkeypatch):
    monkeypatch.setattr("conxp.report.thumbnails.MOST", 40)
    page = visit(conxp.write_report(made_up_run(tmp_path / "images"), tmp_path / "r.html"))
    page.get_by_text("All the images").click()
    assert len(listed(page)) == 300 and page.locator("#tiles img[src^='file:']").count() == 260
    expect(page.locator("#tiles img").last).to_have_js_property("naturalWidth", 12)


def test_many_images_and_classes_stay_under_twenty_megabytes(visit, tmp_path):
    """Every picture is of noise, which compresses worst."""
    classes = tuple(f"class {number}" for number in range(1000))
    small, random = made_up_run(), np.random.default_rng(0)
    rows, labels = np.arange(50_000) % 300, np.arange(50_000) % 1000
    answers = np.where(random.random(50_000) < 0.25, random.integers(0, 1000, 50_000), labels)
    Image.fromarray(random.integers(0, 256, (224, 224, 3), np.uint8)).save(noise := io.BytesIO(), "BMP")
    names = tuple(f"#{row:070}" for row in range(50_000))
    images = replace(
        small.subject.images, names=names, labels=labels, classes=classes, splits=("",) * 50_000,
        keys=tuple(name.encode() for name in names), dataset=[noise.getvalue()] * 50_000,
    )  # fmt: skip
    subject = replace(
        small.subject, images=images, features=small.subject.features[rows], classes=classes,
        outputs=tuple(range(1000)), predictions=answers,
    )  # fmt: skip
    behaviors = tuple(replace(small.behaviors[i % 3], name=f"group {i}") for i in range(1000))
    run = replace(small, subject=subject, behaviors=behaviors)
    path = conxp.write_report(run, tmp_path / "r.html")
    assert 10e6 < path.stat().st_size < 20e6
    page, row = visit(path), np.flatnonzero(labels != answers)[-1]
    assert page.evaluate("document.documentElement.scrollHeight") < 6000
    page.locator("#classes summary").click()
    page.locator(".score").get_by_text(classes[labels[row]], exact=True).click()
    page.locator("[name=answer]").select_option(classes[answers[row]])
    assert listed(page, "called") == named(run, (labels == labels[row]) & (answers == answers[row]))
