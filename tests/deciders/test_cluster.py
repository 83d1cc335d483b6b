"""On a real cluster of two worker processes, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch
import toy
from torchvision.transforms import ToTensor

import conxp
from conxp import cluster
from conxp.cli import main
from conxp.data.sources import load_images
from conxp.models.embedding import embed
from conxp.models.encoders import Encoder

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


def oracles_of(n, eraser="ortho", wrap=lambda head: head):
    torch.manual_seed(0)
    embeddings, concepts, head = torch.randn(60, 32), torch.randn(n, 32), torch.nn.Linear(32, 4)
    return conxp.head_oracles(embeddings, concepts, wrap(head.double()), eraser)[:17]


def fatal_once(folder):
    """A function that notes which worker calls it, and kills the one that makes the workers' third call."""
    home = os.getpid()

    def call():
        if os.getpid() == home:
            return
        (folder / f"worker-{os.getpid()}").touch()
        for turn in range(3):
            try:
                (folder / f"turn-{turn}").touch(exist_ok=False)
            except FileExistsError:
                continue
            if turn == 2:
                os.kill(os.getpid(), signal.SIGKILL)
            return

    return call


def workers(client):
    client.wait_for_workers(2, timeout=60)
    return set(client.run(os.getpid).values())


@pytest.mark.parametrize(
    ("n", "eraser", "options"),
    [
        (20, "ortho", {}),
        (20, "splice", {"method": "naive"}),
        (20, "ortho", {"method": "xpsatenum", "limit": 6}),
        (20, "ortho", {"engine": "solver", "limit": 8}),
        (20, "leace", {"method": "xpsatenum", "assume_monotone": True, "limit": 4}),
        (18, "leace", {"limit": 2}),
        (8, "leace", {}),
    ],
)
def test_results_equal_those_of_one_process(client, n, eraser, options):
    alone = conxp.explain_all(oracles_of(n, eraser), **options)
    assert sum(result.outcome == "explained" for result in alone) > 3
    assert conxp.explain_all(oracles_of(n, eraser), client=client, **options) == alone


def test_tables_come_back_and_results_resume(client):
    oracles = oracles_of(8, "leace")
    first = conxp.explain_all(oracles, limit=2, client=client)
    assert sorted(oracles.tables) == list(range(len(oracles)))
    assert conxp.explain_all(oracles, resume=first) == conxp.explain_all(oracles_of(8, "leace"))
    assert conxp.explain_all(oracles, resume=first, client=client) == conxp.explain_all(oracles)


def test_a_mixture_of_oracles_keeps_its_order(client):
    family = oracles_of(8)
    mixed = [family[3], conxp.FunctionOracle(lambda masks: masks[:, :3].sum(1) > 1, 5), family[1], family[3]]
    assert conxp.explain_all(mixed, client=client) == conxp.explain_all(mixed)


def test_the_time_limit_reaches_the_workers(client):
    endless = [conxp.FunctionOracle(lambda masks: masks.sum(1) > 30, 60) for _ in range(5)]
    results = conxp.explain_all(endless, limit=None, time_limit=0.3, assume_monotone=True, client=client)
    assert {result.stopped for result in results} == {"time"}
    assert {len(axp) for result in results for axp in result.axps} <= {31}


def test_faults_are_reported_as_in_one_process(client):
    with pytest.raises(conxp.ConxpError, match="one boolean per mask"):
        conxp.explain(conxp.FunctionOracle(lambda masks: masks, 3), client=client)
    lock = threading.Lock()
    with pytest.raises(conxp.ConxpError, match="cannot be sent"):
        conxp.explain(conxp.FunctionOracle(lambda masks: masks[:, 0] | lock.locked(), 3), client=client)


def test_the_command_gives_the_same_run(client, tmp_path, monkeypatch, capsys):
    images = toy.save_images(tmp_path / "images", each=14)
    (images / "red" / "zz.png").write_bytes((images / "red" / "00.png").read_bytes()[:60])
    command = ["explain", str(images), "--clip", toy.save_clip(tmp_path / "clip"), "--json", "--no-report"]
    command += ["--concepts", ",".join(toy.WORDS)]
    summaries = []
    for cache, more in ("alone", []), ("spread", ["--scheduler", client.scheduler.address]):
        monkeypatch.setenv("CONXP_CACHE", str(tmp_path / cache))
        with distributed.get_task_stream(client) as stream, pytest.raises(SystemExit) as exit:
            main(command + more)
        assert exit.value.code == 0
        summaries.append(json.loads(capsys.readouterr().out))
    assert summaries[0] == summaries[1]
    assert "zz.png" in str(summaries[1]) and any(each["cxps"] for each in summaries[1]["behaviors"])
    assert len({task["worker"] for task in stream.data}) == 2


def test_enumeration_outlives_a_worker(client, tmp_path):
    before, tripwire = workers(client), fatal_once(tmp_path)
    oracles = oracles_of(20, wrap=lambda head: lambda x: tripwire() or head(x))
    options = {"assume_monotone": True, "limit": 6, "method": "xpsatenum"}
    assert conxp.explain_all(oracles, client=client, **options) == conxp.explain_all(oracles, **options)
    assert len(before - workers(client)) == 1


def test_embedding_outlives_a_worker(client, tmp_path, monkeypatch):
    before, tripwire = workers(client), fatal_once(tmp_path)
    module = torch.nn.Conv2d(3, 2, 5, stride=4)
    module.register_forward_hook(lambda *_: tripwire())
    images, encoder = (
        load_images(toy.save_images(tmp_path / "images", each=9)),
        Encoder.of(module, ToTensor(), "c"),
    )
    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / "spread"))
    with cluster.using(client):
        spread = embed(images, encoder, batch_size=4).vectors
    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / "alone"))
    np.testing.assert_allclose(spread, embed(images, encoder, batch_size=4).vectors, atol=1e-6)
    assert len(before - workers(client)) == 1


def test_a_scheduler_that_dies_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    file = tmp_path / "scheduler.json"
    local = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
    scheduler, worker = (
        subprocess.Popen([sys.executable, "-m", "dask", *role, *local], stderr=subprocess.DEVNULL)
        for role in (["scheduler", "--port", "0"], ["worker", "--no-nanny", "--nthreads", "1"])
    )
    pid = scheduler.pid

    def fatal(masks):
        os.kill(pid, signal.SIGKILL)
        time.sleep(60)

    try:
        with distributed.Client(scheduler_file=str(file), set_as_default=False) as waiting:
            address = waiting.scheduler.address
        with pytest.raises(conxp.ConxpError, match="scheduler has gone"):
            conxp.explain(conxp.FunctionOracle(fatal, 3), client=address)
    finally:
        for process in scheduler, worker:
            process.kill()
            process.wait()


def test_a_missing_cluster_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    monkeypatch.setattr(cluster, "WORKERLESS_SECONDS", 0.2)
    with socket.socket() as deaf:  # it is bound, so the port is nobody else's, but it never listens
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(conxp.ConxpError, match="No Dask scheduler answers"):
            conxp.explain_all(oracles_of(4), client=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
    with pytest.raises(conxp.ConxpError, match="scheduler's address, not 3"):
        conxp.explain_all(oracles_of(4), client=3)
    with (
        distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty,
        pytest.raises(conxp.ConxpError, match="no workers"),
    ):
        conxp.explain_all(oracles_of(4), client=empty.scheduler_address)
