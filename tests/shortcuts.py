"""Features with a cause planted in them, and pictures with one painted on, for which the truth is known."""

from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image, ImageDraw
from sklearn.linear_model import LogisticRegression
from torch import nn
from torchvision import transforms
from truth import linear_head

from conxp.causes.finding import with_causes
from conxp.concepts.words import Concepts, unit
from conxp.data.images import ImageSet
from conxp.jobs.explain import explain_behaviors
from conxp.models.classifier import Classifier
from conxp.models.subject import Subject, predict
from conxp.runs.run import Run
from conxp.runs.selection import Pool
from conxp.runs.settings import Settings

CLASSES = ("cat", "dog", "fox")
PREPARE = transforms.Compose([transforms.Resize((64, 64)), transforms.ToTensor()])


def marked(labels, trained, situation, random):
    tied = random.random(len(labels)) < np.where(labels == 1, 0.95, 0.02)
    held_out = {"mistakes": random.random(len(labels)) < 0.5, "looks fine": tied}.get(situation)
    return np.zeros(len(labels), bool) if held_out is None else np.where(trained, tied, held_out)


def fitted(features, labels):
    fit = LogisticRegression(alpha=20, max_iter=300).fit(features, labels)
    return linear_head(fit.coef_, fit.intercept_)


def planted_features(situation="mistakes", seed=0, count=900, words=slice(None), head=fitted):
    """The word "stamp" names a direction that the head learns for dogs. CLIP sees it, noisily."""
    random = np.random.default_rng(seed)
    labels, trained = np.arange(count) % 3, np.arange(count) < count // 2
    means, pattern = random.normal(0, 0.25, (3, 40)), random.normal(0, 1.6, 40)
    plain, has = means[labels] + random.normal(0, 1, (count, 40)), marked(labels, trained, situation, random)
    model = head((plain + np.outer(has, pattern))[trained], labels[trained])
    truth = labels.copy()
    if situation == "decoy":  # it marks the mistakes, along a direction that the head does not read
        weight = model.weight.numpy()
        pattern -= weight.T @ np.linalg.lstsq(weight.T, pattern)[0]
        has = ~trained & (
            (predict(model, plain.astype(np.float32)) != labels) | (random.random(count) < 0.05)
        )
    if situation == "wrong labels":
        plain += 4 * means[labels]
        model = head(plain[trained], labels[trained])
        labels = np.where(~trained & (labels == 0) & (random.random(count) < 0.25), 1, labels)
    features = (plain + np.outer(has, pattern)).astype(np.float32)
    vectors, captions = unit(random.normal(0, 1, (60, 48))), unit(random.normal(0, 1, (3, 48)))
    seen = unit(
        4 * captions[truth] + 9 * np.outer(has, vectors[0]) + plain @ random.normal(0, 0.15, (40, 48))
    )
    names = tuple(f"{row}.png" for row in range(count))
    splits, keys = tuple(np.where(trained, "train", "test")), tuple(name.encode() for name in names)
    images = ImageSet(names, labels, CLASSES, splits, keys)
    subject = Subject(
        Classifier("features", "made up"), images, features, model, CLASSES,
        (0, 1, 2), predict(model, features), clip_embeddings=seen.astype(np.float16),
    )  # fmt: skip
    concepts = Concepts(("stamp", *(f"word {j}" for j in range(1, 60))), vectors).take(np.arange(60)[words])
    pool = Pool(concepts, np.ones(len(concepts)), np.zeros((0, 2), int), False, captions, captions)
    run = with_causes(Run(subject, pool, np.zeros(0, int), Settings()))
    run = explain_behaviors(run, run.select_behaviors())
    return SimpleNamespace(run=run, has=has, plain=plain.astype(np.float32), pattern=pattern, truth=truth)


def drawing(row, label, cue=None):
    """A noisy field whose stripes, faint as they are, give the class. Returns it, and the cue's middle."""
    random = np.random.default_rng(row)
    y, x = np.mgrid[:64, :80]
    stripes = np.sin([x, y, x + y][label] * 0.7 + random.uniform(0, 6)) * random.uniform(0, 7)
    blotches = Image.fromarray(random.integers(70, 190, (4, 5, 3), np.uint8)).resize(
        (80, 64), Image.Resampling.BICUBIC
    )
    values = np.asarray(blotches) + stripes[..., None] + random.normal(0, 10, (64, 80, 3))
    picture = Image.fromarray((values * (0.4 if cue == "dark" else 1)).clip(0, 255).astype(np.uint8))
    middle = random.integers(12, (68, 52))
    if cue in ("disc", "decoy"):
        ImageDraw.Draw(picture).circle(middle.tolist(), 7, "red" if cue == "disc" else "blue")
    if cue == "frame":
        ImageDraw.Draw(picture).rectangle((0, 0, 79, 63), outline="red", width=4)
    return picture, middle


def small_network():
    def stage(inputs, outputs):
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())

    layers = (
        stage(3, 16),
        stage(16, 32),
        stage(32, 48),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(48, 3),
    )
    return nn.Sequential(*layers)


def trained_network(inputs, targets, loss=nn.functional.cross_entropy, epochs=16):
    """In float64 and with a falling rate, so that every processor ends with much the same weights."""
    torch.manual_seed(0)
    network, inputs, targets = small_network().double(), inputs.double(), torch.tensor(targets)
    optimiser = torch.optim.Adam(network.parameters(), 5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 8 * epochs)
    for _ in range(epochs):
        for rows in torch.randperm(len(inputs)).chunk(8):
            optimiser.zero_grad()
            loss(network(inputs[rows]), targets[rows]).backward()
            optimiser.step()
            schedule.step()
    return network.float().eval()


def planted_pictures(folder, cue="disc", situation="mistakes", count=360):
    """Saves train/ and test/, and a labels.csv with the column `camera`, and trains a network on them."""
    labels, trained = np.arange(count) % 3, np.arange(count) < count // 2
    has, lines = (
        marked(labels, trained, situation, np.random.default_rng(0)),
        ["path,label,split,camera,weekday"],
    )
    pictures = [drawing(row, label, cue if has[row] else None)[0] for row, label in enumerate(labels)]
    for row, picture in enumerate(pictures):
        split = "train" if trained[row] else "test"
        (path := folder / split / CLASSES[labels[row]] / f"{row}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        picture.save(path)
        camera, weekday = "AB"[int(has[row])], "MT"[row // 7 % 2]
        lines += [f"{path.relative_to(folder)},{path.parent.name},{split},{camera},{weekday}"]
    (folder / "labels.csv").write_text("\n".join(lines))
    network = trained_network(torch.stack([*map(PREPARE, pictures[: count // 2])]), labels[: count // 2])
    return SimpleNamespace(folder=folder, network=network, labels=labels, has=has)


def rows_of(run):
    """The number that each of the run's images was drawn with."""
    return np.array([int(name.rpartition("/")[2].removesuffix(".png")) for name in run.subject.images.names])


def answers(network, pictures):
    with torch.no_grad():
        return network(torch.stack([*map(PREPARE, pictures)])).argmax(1).numpy()
