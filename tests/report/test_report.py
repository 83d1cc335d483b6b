"""The report, in a real browser, and the tables and plots beside it."""

import csv
import json
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from made_up import CLASSES, WORDS, made_up_run

import conxp
from conxp import ConxpError
from conxp.cli import main
from conxp.report import plots
from conxp.report.page import share
from conxp.wording import percent

SCRIPT = "<script>document.title='ran'</script>"
HOSTILE_CLASSES = ("=1+1", SCRIPT, '"><img src=x onerror=alert(1)>' + "w" * 90)
HOSTILE_WORDS = ("=1+1", "</style></svg>" + SCRIPT, "{{ 7 * 7 }}", "@SUM(A1) $\\oops{$", *WORDS[4:])


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return made_up_run(tmp_path_factory.mktemp("plain") / "images")


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile") / "images"
    run = made_up_run(folder, classes=HOSTILE_CLASSES, words=HOSTILE_WORDS)
    names = tuple(os.fsdecode(b'="><b>\xff' + name.encode()) for name in run.subject.images.names)
    for old, new in zip(run.subject.images.names, names, strict=True):
        (folder / old).rename(folder / new)
    images = replace(run.subject.images, names=names)
    return replace(
        run,
        subject=replace(run.subject, images=images, classifier=replace(run.subject.classifier, title=SCRIPT)),
    )


def visit(browser, path, width=1366):
    """The page, after checking that it asks for nothing and logs nothing."""
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(path.as_uri())
    assert [event for event in events if not event.startswith("data:")] == [path.as_uri()]
    return page


def cli(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code, *capsys.readouterr()


def test_the_page_leads_from_findings_to_the_matrix_to_a_behaviour(browser, run, tmp_path):
    page, mistake = visit(browser, conxp.write_report(run, tmp_path / "r.html")), run.behavior("cat", "dog")
    leash = next(cxp for cxp in mistake.cxps if cxp.words == ("leash",))
    opening = page.locator("#findings li").first.inner_text()
    assert (
        "cat mistaken for dog" in opening
        and f"leash+ changes {share(leash.flipped, len(mistake))}" in opening
    )

    cells = np.array(page.locator(".matrix tbody td").all_inner_texts(), int).reshape(3, 3)
    assert (cells.ravel() == np.bincount(3 * run.subject.labels + run.subject.predictions, minlength=9)).all()
    page.locator(".matrix tbody td").nth(1).locator("a").click()
    section = page.locator("section:target")
    assert section.locator("h2").inner_text() == "cat mistaken for dog"
    bar = section.locator(".explanation .track").first
    filled = bar.locator("span").bounding_box()["width"] / bar.bounding_box()["width"]
    assert filled == pytest.approx(mistake.cxps[0].coverage, abs=0.01)
    effect = conxp.analyze(run, mistake).repair().held_out
    assert f"{effect.fixed} of {effect.mistakes}" in section.locator(".repair").first.inner_text()
    assert section.locator("svg circle").count() > 1

    strongest = section.locator(".words > div", has_text="leash").locator("i").first
    assert strongest.get_attribute("class") == f"t{run.subject.features[:, 3].argmax()}"
    decoded = """async tile => {
        const image = new Image();
        image.src = getComputedStyle(tile).backgroundImage.slice(5, -2);
        await image.decode();
        return image.width;
    }"""
    assert strongest.evaluate(decoded) == 12
    links = page.eval_on_selector_all("a", "links => links.map(a => !!document.querySelector(a.hash))")
    assert len(links) > 20 and all(links)


@pytest.mark.parametrize("width", [360, 1366])
def test_names_stay_text_and_nothing_overflows(browser, hostile, tmp_path, width):
    page = visit(browser, conxp.write_report(hostile, tmp_path / "r.html"), width)
    assert page.locator("script, img, body style").count() == 0 and page.title() == f"conxp report: {SCRIPT}"
    assert page.locator("section.behavior h2").first.inner_text() == f"=1+1 mistaken for {SCRIPT}"
    assert set(HOSTILE_WORDS[:4]) <= set(page.locator(".chip bdi").all_text_contents())
    page.eval_on_selector_all("details", "all => all.forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_notebook_shows_the_page_and_the_findings(browser, hostile, tmp_path):
    (tmp_path / "book.html").write_text(
        hostile._repr_html_() + hostile.behaviors[0]._repr_html_(), "utf-8-sig"
    )
    page = visit(browser, tmp_path / "book.html")
    assert page.locator("script").count() == 0 and SCRIPT in page.locator("p").inner_text()
    assert str(hostile.behaviors[0].cxps[0]) in page.locator("td").all_inner_texts()
    frame = page.frame_locator("iframe")
    frame.locator("#findings li a").first.click()
    assert SCRIPT in frame.locator("section:target h2").inner_text()


def test_names_stay_text_in_spreadsheets_and_plots(hostile, tmp_path, capsys):
    hostile.save(tmp_path / "run")
    (tmp_path / "words.csv").write_text("concept,relevant\n=1+1,yes\n")
    assert cli(capsys, "report", tmp_path / "run", "--csv", tmp_path / "out")[0] == 0
    options = "--label", "=1+1", "--predicted", SCRIPT, "--relevance", tmp_path / "words.csv"
    assert cli(capsys, "analyze", tmp_path / "run", *options, "--out", tmp_path / "out")[0] == 0
    assert {path.stem for path in (tmp_path / "out").glob("*.png")} == set(plots.PLOTS) - {"pixel_edits"}
    cells = set()
    for path in (tmp_path / "out").glob("*.csv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            cells |= {cell for row in csv.reader(file) for cell in row if not re.fullmatch(r"-[\d.]+", cell)}
    assert {"'=1+1", "'=1+1(+)", SCRIPT} <= cells and not any(
        cell.startswith(tuple("=+-@")) for cell in cells
    )


def test_analyze_prints_its_tables_as_json(run, tmp_path, capsys):
    run.save(tmp_path / "run")
    arguments = "analyze", tmp_path / "run", "--label", "cat", "--predicted", "dog"
    tables = json.loads(cli(capsys, *arguments, "--json")[1])
    expected = conxp.analyze(run, "cat", "dog").histogram()
    assert [row["explanation"] for row in tables["histogram"]] == expected["explanation"].tolist()
    assert "only for --edits" in cli(capsys, *arguments, "--model", "timm:resnet18")[2]


def test_an_export_replaces_only_its_own_files(run, tmp_path):
    first = [path.read_bytes() for path in conxp.export_csv(run, tmp_path)]
    assert [path.read_bytes() for path in conxp.export_csv(run, tmp_path)] == first
    with (tmp_path / "findings.csv").open(encoding="utf-8-sig") as file:
        top, cxp = next(csv.DictReader(file)), run.behaviors[0].cxps[0]
    assert (top["explanation"], int(top["covered"]), int(top["flipped"])) == (
        str(cxp),
        cxp.covered,
        cxp.flipped,
    )
    (tmp_path / "images.csv").write_text("path,label\n")
    with pytest.raises(ConxpError, match="not a file that conxp wrote"):
        conxp.export_csv(run, tmp_path)
    assert (tmp_path / "images.csv").read_text() == "path,label\n"


def thumbnails(path):
    return set(re.findall(r"base64,([^)]+)", path.read_text()))


def test_thumbnails_outlive_their_images_and_are_never_of_another_file(tmp_path, capsys):
    run, folder = made_up_run(tmp_path / "images"), tmp_path / "run"
    run.save(folder)
    before = thumbnails(conxp.write_report(folder))
    (tmp_path / "images").rename(tmp_path / "moved")
    assert cli(capsys, "report", folder)[0] == 0
    assert thumbnails(folder / "report.html") == before and len(before) > 30

    run.save(folder, overwrite=True)
    assert not (folder / "report.html").exists()
    assert "leaves out" in cli(capsys, "report", folder)[2]
    assert not thumbnails(folder / "report.html") and "left out" in (folder / "report.html").read_text()
    strongest = run.subject.images.names[run.subject.features[:, 3].argmax()]
    shutil.copy(tmp_path / "moved" / "00001.bmp", tmp_path / "moved" / strongest)
    cli(capsys, "report", folder, "--images", tmp_path / "moved")
    assert (
        thumbnails(folder / "report.html") < before
        and "1 thumbnail left" in (folder / "report.html").read_text()
    )
    cli(capsys, "report", folder, "--no-thumbnails")
    assert not thumbnails(folder / "report.html")
    code, _, error = cli(capsys, "report", folder, "--out", folder / "manifest.json")
    assert code == 1 and ".html" in error and conxp.load_run(folder).behaviors


def test_few_images_lead_with_each_image_and_get_no_estimates(tmp_path):
    page = conxp.report_html(made_up_run(tmp_path / "images", 30))
    assert page.index("Image by image") < page.index("What changes the answer")
    assert "Repair</h3>" not in page and "Two halves" not in page and not re.search(r"\d% \(", page)


@pytest.mark.parametrize(
    "options", [{"eraser": "splice"}, {"eraser": "leace"}, {"assume_monotone": True}, {"labelled": False}]
)
def test_every_kind_of_run_has_a_report_with_its_own_guarantee(options):
    run = made_up_run(count=150, limit=10, **options)
    page = conxp.report_html(run)
    badges = set(re.findall(r'class="title">.*class="badge (\w+)', page))
    assert badges == {"assumed" if "assume_monotone" in options else "proved"}
    assert ("Repair</h3>" in page) == options.get("labelled", True) and "analysis is left out" not in page
    assert len(conxp.analyze(run, run.behaviors[0]).tables()) == 12 + options.get("labelled", True)


def test_a_run_whose_head_was_code_still_has_its_findings(run, tmp_path):
    replace(run, subject=replace(run.subject, head=lambda x: run.subject.head(x))).save(tmp_path / "run")
    page = conxp.write_report(tmp_path / "run").read_text()
    assert "<bdi>leash</bdi>" in page and "head is code" in page and "Repair</h3>" not in page


def test_ten_thousand_images_in_many_classes_stay_under_ten_megabytes(tmp_path, monkeypatch):
    """Every thumbnail is of noise, which compresses worst."""
    names = tuple(f"name {number}" for number in range(100))
    run = made_up_run(count=10_000, classes=names, words=names, limit=4)
    noise = np.random.default_rng(0).integers(0, 256, (112, 112, 3), np.uint8)
    images = replace(
        run.subject.images, names=tuple(f"#{row}" for row in range(10_000)), dataset=[noise] * 10_000
    )
    monkeypatch.setattr("conxp.report.sections.LOGITS", 1)
    path = conxp.write_report(replace(run, subject=replace(run.subject, images=images)), tmp_path / "r.html")
    page = path.read_text()
    assert 5e6 < path.stat().st_size < 10e6 and "75 more classes did not fit" in page
    assert all(f'id="b{place}"' in page for place in range(len(run.behaviors)))


def test_only_conxps_tables_can_be_plotted(run):
    frame = conxp.analyze(run, "cat").histogram()
    assert conxp.plot(frame[frame["kind"] == "axp"])._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(ConxpError, match="not one"):
        conxp.plot([1, 2])


def test_a_share_is_never_rounded_to_all_or_none():
    shown = [share(*counts) for counts in ((3, 4), (1, 1000), (999, 1000), (20, 20))]
    assert shown == ["3 of 4", "<1% (1 of 1,000)", "99% (999 of 1,000)", "100% (20 of 20)"]


def test_the_accuracy_is_never_rounded_to_all():
    assert [percent(count, 10_000, 1) for count in (1, 7806, 9999)] == ["<0.1%", "78.1%", "99.9%"]


def text_of(run):
    return " ".join(re.sub(r"<style>.*</style>|<[^>]*>", "", conxp.report_html(run), flags=re.S).split())


def test_each_single_image_is_told_with_the_class_that_results():
    run = made_up_run(count=30)
    features, weight = run.subject.features, run.subject.head.weight.numpy()
    expected = []
    for behavior in run.behaviors:
        for row, result in zip(behavior.rows, behavior.results, strict=True):
            if result.outcome == "explained":
                erased = np.isin(range(8), result.cxps[0].concepts)
                expected.append(
                    CLASSES[(weight @ np.where(erased, features.mean(0), features[row])).argmax()]
                )
    assert re.findall(r"changes the answer to (\w+) proved", text_of(run)) == expected != []


def test_the_overlap_of_the_halves_is_the_analysis_own(run):
    expected = []
    for behavior in run.behaviors:
        if len(behavior) >= 20:
            frame = conxp.analyze(run, behavior).generalizability(limit=20).query("k == 5").set_index("kind")
            expected.append(
                tuple(map(str, frame.loc[["cxp", "axp"], ["shared", "union"]].to_numpy().ravel()))
            )
    assert re.findall(r"both have (\d+) of (\d+) CXps? and (\d+) of (\d+)", text_of(run)) == expected != []


def test_a_count_of_sufficiency_is_exact_or_called_a_lower_bound():
    """Coverage leaves out the images for which a part of the set is enough."""
    for eraser, exact in ("ortho", True), ("leace", False):
        opening, rest = text_of(made_up_run(count=150, eraser=eraser)).split("Confusion matrix")
        assert set(re.findall(r"is enough for (at least )?\d", opening)) == {"at least "}
        assert set(re.findall(r"is enough for (at least )?\d", rest)) == {"" if exact else "at least "}
