"""torchvision's data sets by name. Small archives in their formats stand in for the network."""

import hashlib
import io
import pickle
import shutil
import tarfile
import urllib.error
import urllib.request
import zipfile

import numpy as np
import pytest
from torchvision import datasets
from toy import COLOURS, WORDS, picture, save_clip, save_images

import conxp
from conxp import ConxpError
from conxp.data.sources import load_images

PICTURES = np.stack([picture(seed).resize((32, 32)) for seed in range(12)])
LABELS, CLASSES = [2, 0, 1] * 4, ("ship", "cat", "frog")


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    def unreachable(*_, **__):
        raise urllib.error.URLError("Temporary failure in name resolution")

    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(urllib.request, "urlopen", unreachable)


def md5(content):
    return hashlib.md5(content).hexdigest()


@pytest.fixture
def cifar10(tmp_path, monkeypatch):
    """The archive as if just downloaded, with torchvision's checksums set to match it."""
    planes = PICTURES.transpose(0, 3, 1, 2).reshape(len(PICTURES), -1)
    files = {
        "test_batch": pickle.dumps({"data": planes, "labels": LABELS}),
        "batches.meta": pickle.dumps({"label_names": list(CLASSES)}),
    }
    archive = tmp_path / "cache/datasets/cifar-10-python.tar.gz"
    archive.parent.mkdir(parents=True)
    with tarfile.open(archive, "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", md5(archive.read_bytes()))
    monkeypatch.setattr(datasets.CIFAR10, "train_list", [])
    monkeypatch.setattr(datasets.CIFAR10, "test_list", [["test_batch", md5(files["test_batch"])]])
    monkeypatch.setitem(datasets.CIFAR10.meta, "md5", md5(files["batches.meta"]))
    return archive


def test_cifar10_is_explained_saved_and_reported(cifar10, tmp_path):
    options = {"concepts": WORDS, "templates": ["a {}"], "out": tmp_path / "run"}
    run = conxp.explain_model(save_clip(tmp_path / "clip"), "torchvision:CIFAR-10", **options)
    images = run.subject.images
    assert (images.classes, images.labels.tolist()) == (CLASSES, LABELS)
    assert np.array_equal([images.open(row) for row in range(len(images))], PICTURES)
    assert conxp.load_run(tmp_path / "run").summary() == run.summary()
    assert "base64" in conxp.write_report(tmp_path / "run").read_text(encoding="utf-8")


def test_a_damaged_cifar10_is_unpacked_again(cifar10):
    whole = load_images("torchvision:cifar10")
    (cifar10.parent / "cifar-10-batches-py/test_batch").write_bytes(b"cut")
    assert load_images("torchvision:cifar10").keys == whole.keys


def test_eurosat_cut_short_is_not_taken_for_the_whole(tmp_path, monkeypatch):
    source = save_images(tmp_path / "published" / "2750")
    archive, attempts = shutil.make_archive(tmp_path / "EuroSAT", "zip", source.parent), []

    def fetch(url, download_root, md5):
        attempts.append(url)
        with zipfile.ZipFile(archive) as zipped:
            names = sorted(zipped.namelist())
            zipped.extractall(download_root, names[:4] if len(attempts) == 1 else names)
        if len(attempts) == 1:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(datasets.eurosat, "download_and_extract_archive", fetch)
    with pytest.raises(ConxpError, match=r"No space.*CONXP_CACHE"):
        load_images("torchvision:EuroSAT")
    for _ in range(2):
        images = load_images("torchvision:EuroSAT")
        assert images.classes == tuple(COLOURS) and images.keys == load_images(source).keys
    assert len(attempts) == 2


@pytest.mark.parametrize("name", ["cifar10", "eurosat"])
def test_no_network_gets_a_message(name):
    with pytest.raises(ConxpError, match=r"name resolution.*needs a network"):
        load_images(f"torchvision:{name}")
