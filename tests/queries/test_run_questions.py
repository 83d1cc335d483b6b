"""`conxp query`, `conxp audit` and `conxp verify` on saved runs of a toy CLIP."""

import json
from collections import Counter
from dataclasses import asdict, replace
from importlib import import_module
from inspect import signature

import numpy as np
import pytest
import z3
from pysat.examples.rc2 import RC2
from pysat.formula import WCNF
from toy import WORDS, save_clip, save_images
from truth import brute_force

import conxp
from conxp.checking import run_audit, run_verification, verification
from conxp.checking.referees import UNSURE
from conxp.cli import main
from conxp.encodings.smt import Z3Question
from conxp.engine.results import Explanations
from conxp.runs.storage.saving import _checksum

pytestmark = pytest.mark.usefixtures("unhurried")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONXP_CACHE", str(folder / "cache"))
        model, images = save_clip(folder / "clip"), save_images(folder / "images", 20)
        return conxp.explain_model(model, images, templates=["a {}"], concepts=WORDS, eraser="ortho")


@pytest.fixture
def cli(run, tmp_path, capsys):
    def call(command, *arguments, of=run):
        if of is not None:
            of.save(tmp_path / "run", overwrite=True)
        with pytest.raises(SystemExit) as stop:
            main([command, str(tmp_path / "run"), *map(str, arguments)])
        out, err = capsys.readouterr()
        return stop.value.code, json.loads(out) if "--json" in arguments else " ".join((out + err).split())

    return call


@pytest.fixture(scope="module")
def richest(run):
    """The behaviour and the place in it of the image with the most explanations."""
    places = [(behavior, place) for behavior in run.behaviors for place in range(len(behavior))]
    return max(places, key=lambda found: len(found[0].results[found[1]].axps))


@pytest.fixture(scope="module")
def case(run, richest):
    return conxp.case_of(run, int(richest[0].rows[richest[1]]))


def test_verify_passes_a_true_run(cli, run):
    code, report = cli("verify", "--json", "--z3", 20, "--device", "cpu")
    listed = sum(r.count for behavior in run.behaviors for r in behavior.results)
    assert code == 0 and report["verified"] and sum(b["true"] for b in report["behaviors"]) == listed
    assert 0 < sum(b["by_z3"] for b in report["behaviors"]) <= 20


def test_z3_proves_every_finding_on_every_image_that_it_covers(cli, run):
    for behavior, found in zip(
        run.behaviors, cli("verify", "--json", "--z3", 0)[1]["behaviors"], strict=True
    ):
        findings = behavior.axps + behavior.cxps
        assert found["findings_by_z3"] == len(findings)
        assert found["covers_by_z3"] == sum(finding.covered for finding in findings)
    out = cli("verify", "--time-limit", 0, of=None)[1]
    assert "in exact rationals, 0 of the" in out and "--time-limit stopped it" in out


def test_z3_overrules_the_arithmetic_on_a_finding(run, monkeypatch):
    monkeypatch.setattr(Z3Question, "can_flip", lambda *_: False)
    assert any(behavior.false_findings for behavior in conxp.verify_run(run, z3=0))


def test_an_undecided_finding_is_not_called_true(run, monkeypatch):
    unsure = [lambda sets: np.full(len(sets), UNSURE)]
    monkeypatch.setattr(verification, "referees", lambda oracles, _: ("subsets", unsure * len(oracles)))
    for found in conxp.verify_run(run):
        assert found.undecided_findings == found.findings == found.unconfirmed - found.undecided


@pytest.mark.parametrize("kind", ["axp", "cxp"])
@pytest.mark.parametrize("added", [True, False])
def test_verify_catches_one_concept_removed_or_added(cli, run, richest, case, kind, added):
    behavior, place = richest
    found, results = behavior.results[place].of(kind), list(behavior.results)
    bits = found.bits.copy()
    bits[-1] ^= np.uint64(1 << int((found.masks()[-1] != added).argmax()))
    results[place] = replace(results[place], **{f"{kind}s": Explanations(kind, found.n, bits, found.codes)})
    tampered = replace(run, behaviors=(replace(behavior, results=results),))
    code, report = cli("verify", "--json", "--z3", 4, of=tampered)
    (example,) = report["behaviors"][0]["examples"]
    fault = "not-minimal" if added else "insufficient" if kind == "axp" else "no-flip"
    assert (code, example["image"], example["kind"], example["fault"]) == (1, case.image, kind, fault)
    assert "False: 1 of" in cli("verify", "--z3", 0, of=None)[1]


@pytest.mark.parametrize(
    "change",
    [
        *({name: 61} for name in ("covered", "flipped", "corrected", "became")),
        {"words": ["zebra"], "signs": [1]},
    ],
)
def test_verify_catches_an_edited_finding(cli, tmp_path, change):
    cli("verify", "--z3", 0)
    (path,) = (tmp_path / "run").glob("*.json")
    manifest = json.loads(path.read_text())
    next(b for b in manifest["behaviors"] if b["cxps"])["cxps"][0].update(change)
    path.write_text(json.dumps(manifest | {"checksum": _checksum(manifest)}))
    code, out = cli("verify", "--z3", 0, of=None)
    assert code == 1 and "1 findings" in out


def test_audit_and_verify_agree_with_brute_force_on_a_single_pass_run(cli, run):
    single = replace(run, settings=replace(run.settings, assume_monotone=True))
    single = replace(
        single, behaviors=tuple(single.explain(b, b.vocabulary, assume_monotone=True) for b in run.behaviors)
    )
    false = sum(
        found.concepts not in truth
        for behavior in single.behaviors
        for oracle, result in zip(single.oracles(behavior), behavior.results, strict=True)
        for listed, truth in zip((result.axps, result.cxps), brute_force(oracle), strict=True)
        for found in listed
    )
    entries = cli("audit", "--json", "--top", "all", of=single)[1]["behaviors"]
    assert sum(entry[kind]["refuted"] for entry in entries for kind in ("axps", "cxps")) == false > 0
    refuted = [found for entry in entries for found in entry["refuted"]]
    assert len(refuted) == false
    for found in refuted:
        case, example = conxp.case_of(single, found["image"]), found["counterexample"]
        assert not case.oracle(~np.isin(range(8), case.numbers(example["erased"]))[None])[0]
        assert example["becomes"] != found["predicted"]
    assert "and it becomes" in cli("audit", of=None)[1]
    briefs = cli("audit", "--json", "--top", 0, of=None)[1]["behaviors"]
    for behavior, entry, brief in zip(single.behaviors, entries, briefs, strict=True):
        counts = Counter((found["kind"], *found["concepts"]) for found in entry["refuted"])
        shown = [(finding.kind, *finding.signed_words) for finding in behavior.axps + behavior.cxps]
        assert [((f["kind"], *f["concepts"]), f["false_for"]) for f in brief["refuted"]] == [
            (finding, counts[finding]) for finding in shown if finding in counts
        ]
    assert any(brief["refuted"] for brief in briefs)
    code, report = cli("verify", "--json", "--z3", 4, of=None)
    assert code == 1 and sum(b["false"] for b in report["behaviors"]) == false


def test_audit_takes_other_erasers(cli, run):
    entries = cli("audit", "--json", "--eraser", "splice,LEACE")[1]["behaviors"]
    assert [entry["eraser"] for entry in entries] == [e for e in ("splice", "leace") for _ in run.behaviors]
    for entry in entries:
        assert entry["monotonicity"]["violated"] + entry["monotonicity"]["monotone"] == entry["images"]


def test_queries_speak_in_words(cli, run, case):
    axps, cxps = brute_force(case.oracle)
    word = case.words[max(axps, key=len)[0]]
    answer = cli("query", run.subject.images.root / case.image, "--json", "--include", word.upper())[1]
    for best, truth in zip(answer["answers"], (axps, cxps), strict=True):
        allowed = [found for found in truth if case.number(word) in found]
        assert tuple(case.numbers(best["concepts"])) in allowed and best["cost"] == min(map(len, allowed))
    for target in {*run.subject.classes} - {case.predicted}:
        (best,) = cli("query", case.image, "make", target, "--json")[1]["answers"]
        assert best["status"] == "none" or case.after_erasing(case.numbers(best["concepts"])) == target
        out = cli("query", case.image, "rather-than", target)[1]
        assert f"brings {target} level with" in out and "becomes" not in out
    assert f"Exact, over all {len(axps)} AXps" in cli("query", case.image, "attribution")[1]
    assert "elevant (in some" in cli("query", case.image, "relevance")[1]
    assert "not an AXp" in cli("query", case.image, "probable", "--delta", 0.9)[1]


def test_weights_come_from_a_table_or_the_line(cli, case, tmp_path):
    (tmp_path / "costs.csv").write_text("\ufeffCosts\nWord;Weight\nFUR;2,5\n\nsnow;7\n")
    assert case.weights(tmp_path / "costs.csv").tolist() == [1, 2.5, 1, 7, 1, 1, 1, 1]
    given = [
        cli("query", case.image, "--json", "--weights", w) for w in (tmp_path / "costs.csv", "fur=2.5,snow=7")
    ]
    assert given[0] == given[1]


def test_a_weight_that_may_be_in_thousands_is_refused(case, tmp_path):
    def weights(fur, snow):
        (tmp_path / "costs.csv").write_text(f"word;weight\nfur;{fur}\nsnow;{snow}\n")
        return case.weights(tmp_path / "costs.csv")[[1, 3]].tolist()

    for fur, snow in ("1.200", "2,5"), ("1,200", "2.5"), ("1,200", "7"):
        with pytest.raises(conxp.ConxpError, match=r"'fur'.*thousands or decimals. Write 1200 or 1,2000"):
            weights(fur, snow)
    assert weights("1.200", "2.5") == weights("1,2000", "2,5") == [1.2, 2.5]
    assert weights("0.125", "0,125") == [0.125, 0.125]


def test_exports_are_read_by_other_solvers(cli, case):
    best = conxp.smallest(case.oracle)
    with RC2(WCNF(from_string=cli("query", case.image, "wcnf", "--json")[1]["problem"])) as solver:
        assert solver.compute() and solver.cost == len(best)
    for kept, expected in (best.concepts, z3.unsat), (best.concepts[1:], z3.sat):
        solver, words = z3.Solver(), ",".join(case.signed(kept))
        solver.from_string(cli("query", case.image, "smtlib", "--include", words, "--json")[1]["problem"])
        assert solver.check() == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("query 00.png", "Give more of the path"),
        ("query red/none.png", "has no image"),
        ("query ~none.png", "has no image"),
        ("query red/00.png why", "must be one of"),
        ("query red/00.png make", "Name a class"),
        ("query red/00.png make blue", "There is no class"),
        ("query red/00.png --include furr", "Did you mean 'fur'"),
        ("query red/00.png --include fur --exclude fur", "'fur' is both"),
        ("query red/00.png --weights fur=heavy", "a number above 0"),
        ("query red/00.png attribution --delta 0.5", "takes no --delta"),
        ("audit --eraser magic", "eraser must be"),
        ("verify --z3 many", "whole number"),
        ("verify --device abacus", "'abacus' is not available"),
        ("audit --device abacus", "'abacus' is not available"),
    ],
)
def test_bad_input_names_the_cause(cli, arguments, message):
    code, out = cli(*arguments.split())
    assert code == 1 and message in out


def test_audit_and_verify_take_a_run_and_answer_as_their_commands_do(run, cli, monkeypatch):
    assert json.loads(json.dumps(conxp.audit(run))) == cli("audit", "--json")[1]["behaviors"]
    assert (
        json.loads(json.dumps(conxp.verify(run), default=asdict)) == cli("verify", "--json")[1]["behaviors"]
    )
    limits, one = [], replace(run, behaviors=run.behaviors[:1])
    monkeypatch.setattr(run_audit, "_entry", lambda run, behavior, seconds, *_: limits.append(seconds))
    monkeypatch.setattr(
        run_verification, "_verify", lambda run, behavior, seconds, z3: limits.append(seconds)
    )
    conxp.audit(one), conxp.audit(one, (), 5), conxp.audit_run(one)
    conxp.verify(one), conxp.verify(one, z3=None), conxp.verify(one, 5), conxp.verify_run(one)
    assert limits == [3, 5, None, 60, None, 5, None]


@pytest.mark.parametrize(
    ("name", "functions"),
    [
        ("query", ["smallest", "counterfactual", "relevance", "attribution", "probable_axp"]),
        ("bench", ["benchmark"]),
        ("experiment", ["run_experiment"]),
    ],
)
def test_a_command_has_its_functions_defaults(name, functions):
    options = signature(import_module(f"conxp.cli.research.{name}").command).parameters
    given = {
        option: each.default for option, each in options.items() if isinstance(each.default, int | float)
    }
    for function in functions:
        own = signature(getattr(conxp, function)).parameters
        assert {option: own[option].default for option in given if option != "json"} | {
            "json": False
        } == given
