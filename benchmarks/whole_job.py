"""The whole job's time and memory, through the command line: python benchmarks/whole_job.py IMAGES WORK

IMAGES has a folder of photographs for each of some ImageNet classes, such as Imagenette's. Larger sets are
random crops of those. Each first run has an empty cache, and every figure includes starting Python.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

MODEL = "resnet18.a1_in1k"
LOOP = f"""
import sys, timm, torch, torchvision
model = timm.create_model("{MODEL}", pretrained=True).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
images = torchvision.datasets.ImageFolder(sys.argv[1], prepare)
with torch.no_grad():
    answers = [model(batch).argmax(1) for batch, _ in torch.utils.data.DataLoader(images, 32)]
"""
WIDER = """
import sys, conxp, torch
run, head = conxp.load_run(sys.argv[1]), torch.nn.Linear(int(sys.argv[2]), 1000)
torch.manual_seed(0)
widen = torch.randn(512, head.in_features) / 20
features = torch.tensor(run.subject.features) @ widen
head.weight.data = run.subject.head.weight.float() @ torch.linalg.pinv(widen).T
head.bias.data = run.subject.head.bias.float()
features += 0.02 * features.std() * torch.randn_like(features)
conxp.explain_model(head, run.subject.images.root, features=features.numpy(), classes=run.subject.classes)
"""
SMALL_SIDE, MANY_CLASSES, EACH = 32, 1000, 100


def measure(*arguments: object, cache: Path) -> tuple[float, float]:
    """Seconds and GiB."""
    started, environment = time.perf_counter(), os.environ | {"CONXP_CACHE": str(cache)}
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, env=environment
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def crop(
    picture: Image.Image, least: float, size: tuple[int, int], random: np.random.Generator
) -> Image.Image:
    sides = np.array(picture.size) * random.uniform(least, 1)
    corner = random.random(2) * (picture.size - sides)
    return picture.resize(size, box=(*corner, *(corner + sides)))


def photographs(files: list[Path], count: int, folder: Path) -> Path:
    random = np.random.default_rng(0)
    for number in range(0 if folder.exists() else count):
        file = files[number * len(files) // count]
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        picture = crop(Image.open(file).convert("RGB"), 0.8, (400, 400), random)
        picture.save(folder / file.parent.name / f"{number}.jpg", quality=90)
    return folder


def many_classes(files: list[Path], folder: Path) -> Path:
    """Each photograph is a class of small crops. The head has the mean features of five of them."""
    import timm
    import torch

    if (folder / "weights.pt").exists():
        return folder
    random, model, samples = np.random.default_rng(0), timm.create_model(MODEL, pretrained=True).eval(), []
    for number in range(MANY_CLASSES):
        picture = Image.open(files[number * len(files) // MANY_CLASSES]).convert("RGB").resize((64, 64))
        crops = [crop(picture, 0.8, (SMALL_SIDE, SMALL_SIDE), random) for _ in range(EACH)]
        (place := folder / "images" / f"photograph {number:04}").mkdir(parents=True, exist_ok=True)
        for turn, each in enumerate(crops):
            each.save(place / f"{turn}.png", compress_level=1)
        samples += map(np.asarray, crops[:5])
    config = timm.data.resolve_model_data_config(model)
    batch = (torch.tensor(np.array(samples)) / 255 - torch.tensor(config["mean"])) / torch.tensor(
        config["std"]
    )
    with torch.no_grad():
        features = [model.forward_features(part.movedim(3, 1)).mean((2, 3)) for part in batch.split(500)]
    means = torch.cat(features).unflatten(0, (MANY_CLASSES, 5)).mean(1)
    model.fc.load_state_dict({"weight": means, "bias": -means.square().sum(1) / 2})
    torch.save(model.state_dict(), folder / "weights.pt")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--counts", type=int, nargs="*", default=[2000, 10_000])
    parser.add_argument("--widths", type=int, nargs="*", default=[2048, 4096], help="At the last count")
    parser.add_argument("--many", action="store_true", help="Also 100,000 small images in 1,000 classes")
    options = parser.parse_args()
    files, cache, run = sorted(options.images.glob("*/*")), options.work / "cache", options.work / "run"
    explain = "-m", "conxp", "explain", "--model", f"timm:{MODEL}", "--out", run, "--overwrite"

    def row(title: str, *arguments: object, loop: float | None = None) -> float:
        seconds, memory = measure(*arguments, cache=cache)
        print(
            f"| {title} | {seconds:.1f} | {f'{seconds / loop:.2f}' if loop else ''} | {memory:.1f} |",
            flush=True,
        )
        return seconds

    print("| Job | Seconds | Times the loop | GiB |\n|---|--:|--:|--:|")
    for count in options.counts:
        folder = photographs(files, count, options.work / str(count))
        shutil.rmtree(cache, ignore_errors=True)
        loop = row(f"{count:,} images: the plain loop", "-c", LOOP, folder)
        for title in "first run", "cached run":
            row(f"{count:,} images: {title}", *explain, folder, loop=loop)
    for width in options.widths if options.counts else ():
        row(f"The same from Python, with {width:,} given features", "-c", WIDER, run, width)
    if options.many:
        folder = many_classes(files, options.work / "many")
        shutil.rmtree(cache, ignore_errors=True)
        own = "--weights", folder / "weights.pt", "--preprocess", f"size={SMALL_SIDE},crop=none"
        for title in "first run", "cached run":
            row(f"100,000 images in 1,000 classes: {title}", *explain, folder / "images", *own)


if __name__ == "__main__":
    main()
