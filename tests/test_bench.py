import json
import os
import time

import numpy as np
import pytest
import torch

import conxp
from conxp.bench import baselines
from conxp.bench.blackbox import Budget
from conxp.bench.contenders import BUILT_IN
from conxp.bench.dimacs import read_dimacs
from conxp.bench.workloads import load_workload
from conxp.cli import main

# Its minimal unsatisfiable subsets are {0, 1}, {2, 3} and {1, 3, 4}.
FORMULA = "c three of them\np cnf 9 5\n7 0\n-7 0\n9 0 -9 0\n7\n9 0\n"
SMALL = "synthetic:concepts=10,classes=3,seed=1"


@pytest.fixture
def formula(tmp_path):
    (tmp_path / "small.cnf").write_text(FORMULA)
    return tmp_path / "small.cnf"


def rows_of(*workloads, **options):
    (comparison,) = conxp.benchmark(*workloads, **options).comparisons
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
    rows = rows_of(SMALL, images=2, limit=1000, time_limit=60)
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
    (comparison,) = conxp.benchmark(oracles, contenders=["hitman"], own=rash).comparisons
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


def test_no_contender_can_stop_the_harness(formula):
    def hangs(oracle, budget):
        yield "axp", [0, 1]
        yield "axp", [2, 3]
        time.sleep(1000)

    def asks(oracle, budget):
        while True:
            oracle(np.ones((1, 5), bool))

    def hoards(oracle, budget):
        yield "cxp", [1, 3]
        if budget.limit > 2:  # not in the warm-up
            np.ones(10_000_000).sum()

    own = {
        "hangs": hangs,
        "asks": asks,
        "hoards": hoards,
        "raises": lambda oracle, budget: 1 / 0,
        "dies": lambda oracle, budget: os._exit(3),
        "babbles": lambda oracle, budget: [("axp", [5])],
    }
    rows = rows_of(formula, contenders=[], own=own, time_limit=0.3)
    assert (rows["hangs"].ending, rows["hangs"].explanations, rows["hangs"].valid_share) == ("killed", 2, 1)
    assert rows["asks"].ending == "time" and rows["asks"].calls > 0
    assert rows["hoards"].peak_bytes > 60e6 > rows["asks"].peak_bytes
    assert "ZeroDivisionError" in rows["raises"].ending and "status 3" in rows["dies"].ending
    assert "from 0 to 4" in rows["babbles"].ending


def test_formulas_with_known_answers(data):
    for path in sorted((data / "mus").glob("*.cnf")):
        oracle, known = read_dimacs(path)[0], set()
        for letter, *numbers in map(str.split, path.with_suffix(".cnf.out").read_text().splitlines()):
            clauses = frozenset(int(number) - 1 for number in numbers)
            known.add(("axp", clauses) if letter == "U" else ("cxp", frozenset(range(oracle.n)) - clauses))
        if len(known) < 1500:
            for enumerator in baselines.algorithm_4, baselines.hitman:
                assert {(kind, frozenset(c)) for kind, c in enumerator(oracle, Budget(10**6, 60))} == known


def test_the_judge_agrees_with_the_reference(data, reference):
    source = f"{data}/problems/cifar10-clip.npz:label=ship"
    problem, oracles = reference.Problem.load("cifar10-clip"), load_workload(source, 2).oracles
    valid = 0
    for x, oracle in zip(oracles.embeddings.numpy(), oracles, strict=True):
        assert (problem.behavior(8, 8) == x).all(1).any()
        truth, claims = reference.OrthoTruth(problem, x), baselines.algorithm_1(oracle, Budget(20, 60))
        for _, (kind, concepts) in zip(range(20), claims, strict=False):
            valid += truth.is_axp(concepts) if kind == "axp" else truth.is_cxp(concepts)
    row = rows_of(source, images=2, limit=20, contenders=["pseudocode-naive"], shortcut=True, time_limit=60)
    assert sum(of.valid for of in row["pseudocode-naive"].kinds.values()) == valid


def test_the_command(formula, tmp_path, capfd):
    pytest.importorskip("cpmpy")
    (tmp_path / "mine.py").write_text(
        "def one(oracle, budget):\n    print('hello')\n    yield 'axp', [2, 3]\n"
    )
    run = os.path.join(os.path.dirname(__file__), "data", "run-v1")
    command = ["bench", str(formula), run, "--contenders", "engine,marco", "--own", f"{tmp_path}/mine.py:one"]
    with pytest.raises(SystemExit) as exit:
        main(
            [
                *command,
                "--images",
                "2",
                "--time-limit",
                "30",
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
    [("p cnf 1 3\n1 0\n-1 0\n", "says 3"), ("1 x 0\n", "line 1: 'x'"), ("c nothing\n", "no clauses")],
)
def test_damaged_formulas(tmp_path, content, message):
    (tmp_path / "bad.cnf").write_text(content)
    with pytest.raises(conxp.ConxpError, match=message):
        conxp.benchmark(tmp_path / "bad.cnf")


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
