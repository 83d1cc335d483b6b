"""Stopping, repeating, batching and bad input."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import torchscript
from pysat.examples.genhard import PHP
from torch.nn.utils import prune
from truth import brute_force, linear_head, listed, relu_head

import conxp
from conxp.engine import lockstep
from conxp.engine.plan import Clock
from conxp.engine.seeds.maxsat import MinimumSeeds
from conxp.engine.seeds.minimal import MinimalSeeds


def majority(masks):
    return 2 * masks.sum(1) > masks.shape[1]


def opaque_family(images=6, n=24):
    rng = np.random.default_rng(0)
    return conxp.head_oracles(
        rng.normal(size=(images, 32)), rng.normal(size=(n, 32)), relu_head(32, 16, 4, 0)
    )


@pytest.mark.parametrize("options", [{"assume_monotone": True}, {}, {"strategy": "minimum"}])
def test_an_endless_enumeration_ends_at_its_time_limit(options):
    result = conxp.explain(conxp.FunctionOracle(majority, 60), limit=None, time_limit=0.5, **options)
    assert result.stopped == "time" and not result.complete
    assert all(len(e) == 31 for e in result.axps) and all(len(e) == 30 for e in result.cxps)


@pytest.mark.parametrize("seeds_type", [MinimalSeeds, MinimumSeeds])
def test_the_time_limit_reaches_inside_a_solver_call(seeds_type):
    pigeons = PHP(14)
    with Clock(0.3) as clock:
        seeds = seeds_type(pigeons.nv, clock)
        for clause in pigeons.clauses:
            seeds.add("cxp" if clause[0] > 0 else "axp", sum(1 << abs(literal) - 1 for literal in clause))
        seeds.get("axp")
    assert clock.stopped == "time"


def test_ctrl_c_keeps_what_was_found():
    calls = []

    def impatient(masks):
        calls.append(len(masks))
        if sum(calls[:-1]) < 400 <= sum(calls):
            raise KeyboardInterrupt
        return majority(masks)

    oracles = [conxp.FunctionOracle(impatient, 20, deterministic=True), conxp.FunctionOracle(majority, 20)]
    first, second = conxp.explain_all(oracles, assume_monotone=True)
    assert first.stopped == second.stopped == "interrupt"
    assert first.axps and first.cxps and second.outcome == "stopped"
    more = conxp.explain(oracles[0], assume_monotone=True, resume=first)
    assert set(first.axps) < set(more.axps) and more.calls > first.calls


def test_a_seed_gives_one_result_alone_or_in_a_batch():
    family = opaque_family()
    together = conxp.explain_all(family, limit=10, seed=3)
    assert together == conxp.explain_all(family, limit=10, seed=3)
    assert together[2] == conxp.explain(family[2], limit=10, seed=3)


def test_images_share_forward_passes_and_no_mask_is_asked_twice(monkeypatch):
    monkeypatch.setattr(lockstep, "BATCH_SECONDS", 1e6)
    passes, head = [], relu_head(32, 16, 4, 0)
    rng = np.random.default_rng(0)
    family = conxp.head_oracles(
        rng.normal(size=(50, 32)), rng.normal(size=(24, 32)), lambda x: passes.append(len(x)) or head(x)
    )
    passes.clear()
    results = conxp.explain_all(family, limit=20, assume_monotone=True)
    assert sum(passes) == sum(result.calls for result in results) > 10 * len(passes)
    assert all(0 < result.batches <= len(passes) and result.seconds > 0 for result in results)

    asked = []
    oracle = conxp.FunctionOracle(lambda m: asked.extend(map(bytes, m)) or majority(m), 9, deterministic=True)
    conxp.explain(oracle, limit=None, assume_monotone=True)
    assert len(asked) == len(set(asked))


def test_running_out_of_memory_halves_the_batch():
    head = relu_head(8, 8, 3, 0)

    def cramped(x):
        if len(x) > 20:
            raise torch.OutOfMemoryError
        return head(x)

    embeddings = 3 * torch.randn(1, 8, generator=torch.Generator().manual_seed(0))
    result = conxp.explain(conxp.head_oracles(embeddings, np.eye(8), cramped)[0], limit=None)
    assert listed(result) == brute_force(conxp.head_oracles(embeddings, np.eye(8), head)[0])


def test_a_users_eraser_is_asked_for_every_edit():
    class Zeroing:
        def erase(self, embeddings, masks):
            return embeddings * masks

    embeddings, head = 3 * np.random.default_rng(0).normal(size=(3, 6)), relu_head(6, 8, 3, 0)
    own, ortho = (conxp.head_oracles(embeddings, np.eye(6), head, eraser) for eraser in (Zeroing(), "ortho"))
    assert conxp.explain_all(own) == conxp.explain_all(ortho)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda masks: masks, "one boolean per mask"),
        (lambda masks: True, "one boolean per mask"),
        (lambda masks: np.full(len(masks), np.nan), "True or False"),
    ],
)
def test_a_faulty_predicate_is_named(fn, message):
    with pytest.raises(conxp.ConxpError, match=message):
        conxp.explain(conxp.FunctionOracle(fn, 4))


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (lambda x: x.sum(1), r"shape \(B, classes\)"),
        (lambda x: x / x, "NaN"),
        (torch.nn.Linear(7, 2), "takes 7 dimensions"),
        (relu_head(7, 2, 2, 0), "The head fails"),
    ],
)
def test_a_faulty_head_is_named(head, message):
    with pytest.raises(conxp.ConxpError, match=message):
        conxp.explain(conxp.head_oracles(np.ones((1, 4)), np.eye(4), head)[0])


class Jittery:
    def erase(self, embeddings, masks):
        return embeddings + 0.01 * torch.randn_like(embeddings)


@pytest.mark.parametrize("images", [1, 20])
@pytest.mark.parametrize(
    ("step", "eraser"),
    [
        (torch.nn.Dropout(0.02), "ortho"),
        (torch.nn.BatchNorm1d(16, affine=False, track_running_stats=False), "ortho"),
        (lambda x: x * (1.1 if torch.rand(()) < 0.2 else 1), "splice"),
        (torch.nn.Identity(), Jittery()),
    ],
)
def test_a_head_that_does_not_repeat_itself_is_refused(step, eraser, images):
    torch.manual_seed(0)
    last = linear_head(np.random.default_rng(0).normal(size=(3, 16)), np.array([0, 0, -1e30]))
    with pytest.raises(conxp.ConxpError, match=r"\.eval\(\)|when training"):
        conxp.head_oracles(torch.randn(images, 16), torch.randn(8, 16), lambda x: last(step(x)), eraser)


@pytest.mark.parametrize("n", [8, 16, 40])
@pytest.mark.parametrize("ask", [conxp.explain, conxp.smallest, conxp.audit])
def test_a_predicate_that_does_not_repeat_itself_is_refused(ask, n):
    rng = np.random.default_rng(0)
    with pytest.raises(conxp.ConxpError, match="two answers"):
        ask(conxp.FunctionOracle(lambda kept: kept.sum(1) + rng.normal(0, 0.3, len(kept)) > n * 3 // 4, n))


def test_a_predicate_that_depends_on_its_batch_is_refused():
    with pytest.raises(conxp.ConxpError, match="two answers"):
        conxp.explain(conxp.FunctionOracle(lambda kept: kept.sum(1) > kept.sum(1).mean(), 10))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "change",
    [
        lambda head: prune.l1_unstructured(head, "weight", 0.3),
        torch.nn.utils.weight_norm,
        torch.nn.utils.parametrizations.weight_norm,
        torchscript.script,
        lambda head: torchscript.trace(head, torch.zeros(1, 8)),
    ],
)
def test_a_pruned_normalised_or_scripted_head_is_explained_and_left_alone(change):
    torch.manual_seed(0)
    head, embeddings = change(torch.nn.Linear(8, 3)), 3 * torch.randn(3, 8)
    plain = linear_head(head.weight.detach().numpy(), head.bias.detach().numpy())
    found, expected = (conxp.explain_all(conxp.head_oracles(embeddings, np.eye(8), h)) for h in (head, plain))
    assert list(map(listed, found)) == list(map(listed, expected))
    assert head.training and head.bias.requires_grad and head.bias.dtype == torch.float32


@pytest.mark.parametrize("writable", [True, False])
def test_kernels_run_from_a_read_only_install_and_home(tmp_path, writable):
    """A file stands where each folder would be made, which stops even root."""
    package = shutil.copytree(conxp.__path__[0], tmp_path / "conxp", ignore=lambda *_: ["__pycache__"])
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    blocked = package / "__pycache__"
    env = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "CONXP_CACHE"), str(blocked))
    env |= {"CONXP_CACHE": str(tmp_path / "cache")} if writable else {}
    program = (
        "import conxp.deciders.closed_form.decider, conxp.oracles.lasso, conxp.oracles.subset_solve\n"
        "import numpy as np\n"
        "oracle = conxp.head_oracles([[2.0] + [1.0] * 12], np.eye(13), lambda x: x[:, :2])[0]\n"
        "assert conxp.explain(oracle).cxps[0].concepts == (0,)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path, env=os.environ | env)
    assert any(tmp_path.glob("cache/numba/*/sparse*")) == writable


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "xpenun"}, "method must be one of"),
        ({"limit": -1}, "limit must be"),
        ({"time_limit": -1}, "time_limit must be"),
        ({"engine": "closed-form"}, "no closed form"),
        ({"weights": [1, 2]}, "300 concepts but 2 weights"),
        ({"method": "naive", "depth": 6}, "982,740,975,686 sets"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(conxp.ConxpError, match=message):
        conxp.explain(conxp.FunctionOracle(majority, 300), **options)


def test_a_plain_predicate_loads_no_heavy_library():
    program = (
        "import sys, conxp\n"
        "for n in 5, 20:\n"
        "    oracle = conxp.FunctionOracle(lambda masks: masks.any(1), n)\n"
        "    results = [conxp.explain(oracle, limit=2)]\n"
        "    conxp.audit(oracle, results), conxp.refute(oracle, [0]), conxp.smallest(oracle, 'axp', 0.1)\n"
        "assert not {'torch', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_generator_says_when_time_ran_out():
    with pytest.raises(TimeoutError):
        list(
            conxp.iter_explanations(conxp.FunctionOracle(majority, 60), time_limit=0.2, assume_monotone=True)
        )


def test_oracles_can_be_pickled_sliced_and_listed():
    family, masks = opaque_family(n=6), np.random.default_rng(0).random((20, 6)) < 0.5
    assert (pickle.loads(pickle.dumps(family))[3](masks) == family[torch.tensor(3)](masks)).all()
    assert conxp.explain_all(family[[]]) == []
    assert (conxp.monotone([family[1], family[3]])[1](masks) == conxp.monotone(family[3])(masks)).all()


def test_refute_takes_a_mask_and_refuses_other_things():
    oracle = conxp.FunctionOracle(lambda masks: masks[:, 3], 5)
    assert conxp.refute(oracle, np.arange(5) == 3) is None
    assert conxp.refute(oracle, {0, 1}) is not None
    for bad in ([1.7], ["a"], [5]):
        with pytest.raises(conxp.ConxpError, match="numbered from 0 to 4"):
            conxp.refute(oracle, bad)
