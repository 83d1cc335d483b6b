import bz2
import gzip
import json
import lzma
import multiprocessing
import os
import select
import subprocess
import sys
import time
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from problems import OrthoRule
from pysat.examples.genhard import PHP
from pysat.formula import CNF

import conxp
from conxp.bench import baselines, harness, log, trial
from conxp.bench.contenders import BUILT_IN
from conxp.bench.dimacs import read_dimacs
from conxp.bench.workloads import load_workload
from conxp.cli import main
from conxp.deciders import enumerators
from conxp.deciders.enumerators import BlackBox, Budget
from conxp.memory import keep_freed_memory

# Its minimal unsatisfiable subsets are {0, 1}, {2, 3} and {1, 3, 4}.
FORMULA = "c three of them\np cnf 9 5\n7 0\n-7 0\n9 0 -9 0\n7\n9 0\n"
HOURS = 10_000
SMALL = "synthetic:concepts=10,classes=3,seed=1"


@pytest.fixture
def formula(tmp_path):
    (tmp_path / "small.cnf").write_text(FORMULA)
    return tmp_path / "small.cnf"


@pytest.fixture
def now(monkeypatch):
    """The harness's clock, in all its processes. It moves only when a contender moves it."""
    now, process = multiprocessing.RawValue("d"), multiprocessing.get_context("fork").Process
    join = process.join

    def join_by_the_clock(self, seconds=np.inf):
        end = now.value + seconds
        while self.is_alive() and now.value <= end:
            join(self, 0.01)

    monkeypatch.setattr(process, "join", join_by_the_clock)
    for module in trial, enumerators:
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: now.value))
    return now


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(trial, "LOADING", HOURS)


def hang(now):
    while True:
        now.value += HOURS
        time.sleep(0.01)


def rows_of(*workloads, time_limit=HOURS, **options):
    (comparison,) = conxp.benchmark(*workloads, time_limit=time_limit, **options).comparisons
    return {row.contender: row for row in comparison.rows}


def by_brute_force(oracle):
    """How many AXps and CXps there are, straight from the definitions."""
    sets = range(1 << oracle.n)
    kept = oracle(np.array([[m >> j & 1 for j in range(oracle.n)] for m in sets], bool))
    safe = [all(kept[more] for more in sets if more & m == m) for m in sets]
    flips = [not safe[sets[-1] ^ m] for m in sets]
    members = [[1 << j for j in range(oracle.n) if m >> j & 1] for m in sets]
    return [
        sum(holds[m] and not any(holds[m ^ j] for j in members[m]) for m in sets) for holds in (safe, flips)
    ]


def test_every_complete_contender_finds_what_brute_force_does():
    expected = np.sum([by_brute_force(oracle) for oracle in load_workload(SMALL, 2).oracles], 0).tolist()
    rows = rows_of(SMALL, images=2, limit=1000)
    assert set(BUILT_IN) - set(rows) <= {"table", "marco"} and min(expected) > 2
    for name, row in rows.items():
        assert row.ending == "done", name
        assert (row.calls is None) == (row.sees == "weights")
        if "naive" not in name and "shortcut" not in name:
            assert [of.valid for of in row.kinds.values()] == expected, name
            assert row.valid_share == 1
    assert len({row.explanations for name, row in rows.items() if "naive" in name}) == 1


def test_the_table_pays_for_its_masks():
    rows = rows_of(SMALL, images=2, eraser="leace", contenders=["closed-form", "table", "hitman"])
    assert list(rows) == ["table", "hitman"] and rows["table"].calls == 2 * 2**10
    assert rows["table"].explanations == rows["hitman"].explanations and rows["table"].valid_share == 1


def test_the_shortcut_is_caught_out():
    rows = rows_of("synthetic", images=3, limit=20, contenders=["pseudocode", "pseudocode-shortcut"])
    assert rows["pseudocode"].valid_share == 1 and rows["pseudocode-shortcut"].valid_share < 0.9
    alike = rows_of("synthetic", images=3, limit=20, contenders=["pseudocode"], shortcut=True)["pseudocode"]
    assert alike.kinds == rows["pseudocode-shortcut"].kinds


def test_what_cannot_be_decided_is_unknown():
    weight = torch.zeros(2, 24, dtype=torch.float64)
    weight[0, 0], weight[1, 23] = 2, 1
    oracles = conxp.head_oracles(np.ones((1, 24)), np.eye(24)[:20], lambda x: x @ weight.T)
    rash = {"rash": lambda oracle, budget: [("axp", [1])]}
    (comparison,) = conxp.benchmark(oracles, contenders=["hitman"], own=rash, time_limit=HOURS).comparisons
    assert (comparison["rash"].valid_share, comparison["rash"].unknown_share) == (0, 0)
    axps, cxps = comparison["hitman"].kinds.values()
    assert not comparison.exact_oracle
    assert (axps.found, axps.valid, axps.unknown, cxps.valid) == (1, 0, 1, 1)


def test_a_false_axp_is_refuted_where_none_can_be_proved():
    def head(x):  # erasing concept 0 flips it, unless concept 1 goes too
        return torch.stack([x[:, 0] - x[:, 1] + 0.5, 0 * x[:, 0]], 1)

    oracles = conxp.head_oracles(np.ones((1, 20)), np.eye(20), head)
    row = rows_of(oracles, contenders=["pseudocode-shortcut"])["pseudocode-shortcut"]
    assert (row.explanations, row.valid_share, row.unknown_share) == (1, 0, 0)


def test_a_researchers_claims_are_counted_and_judged(formula):
    def guesses(oracle, budget):
        assert oracle.n == 5 and not hasattr(oracle.family, "clauses")
        oracle(np.ones((3, 5), bool))
        yield "axp", [1, 0]
        yield "axp", {0, 1}  # a repeat
        yield "axp", np.array([False, False, True, True, False])
        yield "axp", [0, 1, 2]  # not minimal
        yield "axp", [4]  # not sufficient
        yield "cxp", np.array([1, 3])
        yield "cxp", [0, 3]  # past the limit

    row = rows_of(formula, contenders=[], own=[guesses], limit=6)["guesses"]
    assert (row.ending, row.explanations, row.calls, row.batches, row.valid_share) == ("done", 5, 3, 1, 0.6)
    assert (row.kinds["axp"].median_size, row.kinds["axp"].coverage) == (2, 1)


def test_no_contender_can_stop_the_harness(formula, now):
    def hangs(oracle, budget):
        yield "axp", [0, 1]
        yield "axp", [2, 3]
        hang(now)

    def asks(oracle, budget):
        while True:
            oracle(np.ones((1, 5), bool))
            now.value += 0.1

    def hoards(oracle, budget):
        yield "cxp", [1, 3]
        np.ones(10_000_000).sum()

    own = {
        "hangs": hangs,
        "asks": asks,
        "hoards": hoards,
        "raises": lambda oracle, budget: 1 / 0,
        "dies": lambda oracle, budget: os._exit(3),
        "babbles": lambda oracle, budget: [("axp", [5])],
    }
    keep_freed_memory()  # as the command does
    freed = [np.ones(1_000_000) for _ in range(20)]
    del freed
    rows = rows_of(formula, contenders=[], own=own, time_limit=0.3)
    assert (rows["hangs"].ending, rows["hangs"].explanations, rows["hangs"].valid_share) == ("killed", 2, 1)
    assert rows["asks"].ending == "time" and rows["asks"].calls > 0
    assert rows["hoards"].peak_bytes > 60e6 > rows["asks"].peak_bytes or sys.platform == "darwin"
    assert "ZeroDivisionError" in rows["raises"].ending and "status 3" in rows["dies"].ending
    assert "from 0 to 4" in rows["babbles"].ending


def test_trouble_in_the_first_call_loses_nothing(formula, now):
    loaded = []

    def hangs(oracle, budget):
        yield "axp", [0, 1]
        hang(now)

    def raises(oracle, budget):
        yield "axp", [0, 1]
        oracle(np.ones(5, bool))

    def loads(oracle, budget):
        if not loaded:
            now.value += 100  # longer than the limit and its grace
            loaded.append(time.sleep(0.2))
        yield "axp", [0, 1]

    own = {"hangs": hangs, "raises": raises, "loads": loads}
    own |= {"exits": lambda oracle, budget: sys.exit("why"), "returns": lambda oracle, budget: None}
    rows = rows_of(formula, contenders=[], own=own, time_limit=0.5)
    assert [row.explanations for row in rows.values()] == [1, 1, 1, 0, 0]
    assert (rows["hangs"].ending, rows["loads"].ending) == ("killed", "done")
    assert "Masks must" in rows["raises"].ending and "test_bench.py, line" in rows["raises"].ending
    assert "why" in rows["exits"].ending and "must yield" in rows["returns"].ending


def test_a_contenders_solver_ends_with_it(formula):
    reading, writing = os.pipe()

    def starts(oracle, budget):
        subprocess.Popen(["sleep", "3600"], pass_fds=[writing])
        yield "axp", [0, 1]

    assert rows_of(formula, contenders=[], own=[starts])["starts"].explanations == 1
    os.close(writing)
    with open(reading, "rb") as pipe:  # it ends once no process holds its other end
        assert select.select([pipe], [], [], 1800)[0] and pipe.read() == b""


def test_the_harnesss_own_work_is_off_the_clock(formula, monkeypatch):
    now, checked = [0.0], log.claim_of

    def slowly(*found):
        now[0] += 100
        return checked(*found)

    def two(oracle, budget):
        for concepts in [0, 1], [2, 3]:
            now[0] += 1
            yield "axp", concepts

    monkeypatch.setattr(log, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(log, "claim_of", slowly)
    row = rows_of(formula, contenders=[], own=[two])["two"]
    assert (row.seconds, row.first_seconds, row.per_second) == (2, 1, 1)


def test_masks_of_every_type(formula):
    mask = [1, 1, 0, 0, 0]
    forms = [mask, np.array(mask), [*map(bool, mask)], torch.tensor(mask).bool(), torch.tensor([1, 0])]
    row = rows_of(formula, contenders=[], own={"all": lambda *_: [("axp", form) for form in forms]})["all"]
    assert (row.ending, row.explanations, row.valid_share) == ("done", 1, 1)


@pytest.mark.parametrize(("options", "eraser"), [("", "ortho"), (",hidden=6", "ortho"), ("", "leace")])
def test_the_judge_passes_exactly_what_brute_force_does(options, eraser):
    def every_set(oracle, budget):
        for size in range(oracle.n + 1):
            yield from ((kind, c) for c in combinations(range(oracle.n), size) for kind in ("axp", "cxp"))

    source = f"synthetic:concepts=7,classes=3,seed=2{options}"
    expected = np.sum([by_brute_force(oracle) for oracle in load_workload(source, 2, eraser).oracles], 0)
    row = rows_of(source, images=2, eraser=eraser, contenders=[], own=[every_set], limit=256)["every_set"]
    assert (row.explanations, row.unknown_share) == (512, 0)
    assert [of.valid for of in row.kinds.values()] == expected.tolist()


def test_a_formula_too_hard_to_judge_is_unknown(tmp_path, monkeypatch, now):
    monkeypatch.setattr(harness, "LEAST_JUDGING_SECONDS", 0.2)
    pigeons = PHP(14)
    pigeons.to_file(str(tmp_path / "hard.cnf"))
    own = {"bold": lambda oracle, budget: [("axp", range(oracle.n))]}
    assert rows_of(tmp_path / "hard.cnf", contenders=[], own=own, time_limit=0.2)["bold"].unknown_share == 1


def test_oracles_of_another_device_come_to_the_cpu():
    home = load_workload(SMALL, 3, "leace").oracles
    away = home[:]
    away.device = torch.device("meta")  # as though on a GPU, which a forked process cannot use
    moved = load_workload(away, 3).oracles
    assert moved.device.type == "cpu" and conxp.explain_all(moved) == conxp.explain_all(home)


def test_an_own_file_imports_its_neighbours(formula, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "neighbour_of_mine.py").write_text("def one(oracle, budget):\n    yield 'axp', [2, 3]\n")
    (tmp_path / "mine.py").write_text("from neighbour_of_mine import one\n")
    assert rows_of(formula, contenders=[], own=[f"{tmp_path}/mine.py:one"])["one"].valid_share == 1


def test_formulas_with_known_answers(formulas, tmp_path):
    for clauses, axps, cxps in formulas:
        CNF(from_clauses=clauses).to_file(str(path := tmp_path / "formula.cnf"))
        known = {("axp", found) for found in axps} | {("cxp", found) for found in cxps}
        for enumerator in (baselines.algorithm_4, baselines.hitman) * (len(known) < 1500):
            claims = enumerator(read_dimacs(path)[0], Budget(10**6, HOURS))
            assert {(kind, tuple(sorted(concepts))) for kind, concepts in claims} == known


@pytest.mark.parametrize("problem", ["made-150", "cifar10-clip"], indirect=True)
def test_the_judge_agrees_with_the_plain_rule(problem, tmp_path):
    np.savez(tmp_path / "problem.npz", **problem._asdict())
    source = f"{tmp_path}/problem.npz:label=8"
    oracles = load_workload(source, 2).oracles
    valid = 0
    for x, oracle in zip(oracles.embeddings.numpy(), oracles, strict=True):
        assert (problem.classified_correctly(8) == x).all(1).any()
        truth, claims = OrthoRule(problem, x), baselines.algorithm_1(oracle, Budget(20, HOURS))
        for _, (kind, concepts) in zip(range(20), claims, strict=False):
            valid += truth.is_axp(concepts) if kind == "axp" else truth.is_cxp(concepts)
    row = rows_of(source, images=2, limit=20, contenders=["pseudocode-naive"], shortcut=True)
    assert sum(of.valid for of in row["pseudocode-naive"].kinds.values()) == valid


def test_the_command(formula, tmp_path, capfd):
    pytest.importorskip("cpmpy")
    (tmp_path / "mine.py").write_text(
        "def one(oracle, budget):\n    print('hello')\n    yield 'axp', [2, 3]\n"
    )
    run = os.path.join(os.path.dirname(__file__), "..", "data", "run-v1")
    command = ["bench", str(formula), run, "--contenders", "engine,marco", "--own", f"{tmp_path}/mine.py:one"]
    with pytest.raises(SystemExit) as exit:
        main(
            [
                *command,
                "--images",
                "2",
                "--time-limit",
                "3600",
                "--limit",
                "10",
                "--json",
                "--out",
                str(tmp_path),
            ]
        )
    printed = json.loads(capfd.readouterr().out)
    assert exit.value.code == 0 and printed == json.loads((tmp_path / "bench.json").read_text())
    of_formula, of_run = ({row["contender"]: row for row in each["rows"]} for each in printed["comparisons"])
    assert [row["kinds"]["axp"]["valid"] for row in of_formula.values()] == [3, 3, 1]
    assert of_run["engine"]["valid_share"] == 1
    assert (tmp_path / "bench-2.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("p cnf 1 3\n1 0\n-1 0\n", "says 3"),
        ("1 x 0\n", "line 1: 'x'"),
        ("c nothing\n", "no clauses"),
        ("1 2\n-1\n-2\n", "does not end in 0"),
        ("1 0\n2 0\n", "is satisfiable"),
        ("p wcnf 1 1 9\n9 1 0\n", "Only plain CNF"),
        ("p gcnf 1 2 1\n{1} 1 0\n-1 0\n", "line 3: a clause must begin with its group"),
        ("p gcnf 1 2 1\n{1} 1 0\n{2} -1 0\n", "line 3: a clause must begin with its group"),
        ("p gcnf 1 2 1\n{1} 1 0\n{1}", "does not end in 0"),
        ("p gcnf 1 3 1\n{0} 1 0\n{0} -1 0\n{1} 1 0\n", "by itself"),
    ],
)
def test_damaged_formulas(tmp_path, content, message):
    (tmp_path / "bad.cnf").write_text(content)
    with pytest.raises(conxp.ConxpError, match=message):
        conxp.benchmark(tmp_path / "bad.cnf")


@pytest.mark.parametrize(("suffix", "library"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_a_compressed_formula(formula, suffix, library):
    packed = formula.with_name(formula.name + suffix)
    packed.write_bytes(library.compress(FORMULA.encode()))
    assert load_workload(packed, 1).oracles.clauses == read_dimacs(formula).clauses
    packed.write_bytes(packed.read_bytes()[:-9])
    with pytest.raises(conxp.ConxpError, match="Cannot unpack"):
        read_dimacs(packed)


def test_groups_of_clauses_are_the_concepts_and_group_0_always_stays(tmp_path):
    text = "p gcnf 3 6 5\n{0} -1 -2 0\n{1} 1 0\n{2} 2 0 {1}3 0\n{4} -3 0\n{5} 1 2 0\n"
    (path := tmp_path / "groups.gcnf").write_text(text)
    result = conxp.explain(read_dimacs(path)[0], limit=None)
    assert sorted(mask.nonzero()[0].tolist() for mask in result.axps.masks()) == [[0, 1], [0, 3]]
    for row in rows_of(path, contenders=["engine", *["marco"] * bool(find_spec("cpmpy"))]).values():
        assert (row.explanations, row.valid_share) == (4, 1)


def test_problem_files(tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "problem.npz"
    shapes = {"embeddings": (40, 12), "concepts": (8, 12), "weight": (2, 12), "bias": 2}
    good = {key: random.normal(size=shape) for key, shape in shapes.items()}
    labels, chosen = np.arange(40) % 2, []
    for names in np.array(["cat", "dog"]), np.array([b"cat", b"dog"]):
        for given in labels, names[labels]:
            np.savez(path, **good, labels=given, classes=names)
            chosen.append(load_workload(f"{path}:label=dog", 3).oracles.embeddings.numpy())
    assert all((each == chosen[0]).all() for each in chosen)
    assert all((good["embeddings"][1::2] == x).all(1).any() for x in chosen[0])
    for change, message in [
        ({"concepts": 1.0}, "concepts has shape"),
        ({"weight": good["weight"].T}, "weight has shape"),
        ({"embeddings": np.ones((0, 12))}, "embeddings has shape"),
        ({"labels": [0]}, "labels has shape"),
        ({"labels": ["ox"] * 40}, "'ox' is not among"),
        ({"bias": good["bias"] + 1j}, "not real numbers"),
    ]:
        np.savez(path, **good | change)
        with pytest.raises(conxp.ConxpError, match=message):
            load_workload(path, 3)
    np.savez_compressed(path, **good)
    whole = path.read_bytes()
    for damaged in whole[:900], whole[:70] + b"\xff" * 20 + whole[90:], b"text":
        path.write_bytes(damaged)
        with pytest.raises(conxp.ConxpError, match="A problem file is"):
            load_workload(path, 3)


def test_bad_input(tmp_path):
    np.savez(tmp_path / "part.npz", embeddings=np.ones((2, 2)))
    for workload, options, message in [
        (tmp_path / "part.npz", {}, "A problem file is"),
        (tmp_path / "absent", {}, "does not exist"),
        ("synthetic:words=3", {}, "no option 'words'"),
        ("synthetic:concepts=many", {}, "whole number"),
        (SMALL, {"contenders": ["fastest"]}, "must be one of"),
        (SMALL, {"own": ["mine.py"]}, "Name the function"),
        (SMALL, {"time_limit": float("nan")}, "time_limit"),
        (3, {}, "not a int"),
    ]:
        with pytest.raises(conxp.ConxpError, match=message):
            conxp.benchmark(workload, **options)


def test_a_contender_can_refute_a_set_on_its_oracle(formula):
    oracle = BlackBox(read_dimacs(Path(formula)))[0]
    assert conxp.refute(oracle, [0, 1]) is None
    assert conxp.refute(oracle, [0, 2]).tolist() == [True, False, True, False, False]


def test_marco_without_its_library_says_what_to_install(monkeypatch):
    monkeypatch.setattr("conxp.bench.contenders.find_spec", lambda _: None)
    with pytest.raises(conxp.ConxpError, match="pip install cpmpy"):
        conxp.benchmark("synthetic", contenders=["marco"])
