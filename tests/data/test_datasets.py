"""However a data set makes its tensors, the model gets those and CLIP the pictures."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset, TensorDataset
from torchvision import datasets, transforms
from torchvision.transforms import v2
from toy import COLOURS, picture, save_images

from conxp import ConxpError
from conxp.data.parcels import Parcel
from conxp.data.sources import load_images
from conxp.models.embedding import embed
from conxp.models.encoders import Encoder
from conxp.models.inputs import choose_preprocessing, input_function, sample_batch
from conxp.models.loading.libraries import Model

NORMALISE = transforms.Normalize((0.5, 0.4, 0.3), (0.2, 0.25, 0.3))
PREPARE = transforms.Compose([transforms.Resize((8, 12)), transforms.ToTensor(), NORMALISE])
PICTURES, LABELS = [picture(seed) for seed in range(9)], [0, 1, 2] * 3
NET = Model("net", torch.nn.Flatten(), lambda _: pytest.fail("the data set has prepared it already"))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / "cache"))


def made(read, **held):
    """A data set whose `__getitem__` is `read`."""
    dataset = type("Made", (Dataset,), {"__getitem__": read, "__len__": lambda _: 9})()
    vars(dataset).update(held)
    return dataset


def plain(**held):
    return made(lambda _, i: (PICTURES[i], LABELS[i]), **held)


def by_name(*, image):
    return {"image": PREPARE(Image.fromarray(image))}


def in_a_closure(steps):
    return made(lambda _, i: (steps(PICTURES[i]), LABELS[i]))


def stacked(items):
    return {"pixel_values": torch.stack([PREPARE(p) for p, _ in items]), "labels": [y for _, y in items]}


class Paired(datasets.VisionDataset):
    """As OxfordIIITPet is."""

    def __len__(self):
        return 9

    def __getitem__(self, i):
        return self.transforms(PICTURES[i], LABELS[i])


class WithMethod(Paired):
    def prepare(self, image):
        return PREPARE(image)

    def __getitem__(self, i):
        return Sample(f"{i}.png", self.prepare(PICTURES[i]), LABELS[i])


@dataclass
class Sample:
    path: str
    x: torch.Tensor
    breed: int


def fed(source, model=NET):
    """The images, and what the model gets for each."""
    images = load_images(source)
    preprocess = choose_preprocessing(model, images, None)
    assert len(sample_batch(images, preprocess))
    return images, preprocess, torch.tensor(embed(images, Encoder.of(NET.module, preprocess, "net")).vectors)


FOUND = {
    "paired": lambda: Paired(transform=PREPARE),
    "attribute": lambda: made(lambda s, i: (s.tfms(PICTURES[i]), LABELS[i]), tfms=PREPARE),
    "by phase": lambda: made(lambda s, i: (s.t["val"](PICTURES[i]), LABELS[i]), t={"val": PREPARE}),
    "global": lambda: made(lambda _, i: (i, PREPARE(PICTURES[i]), LABELS[i])),
    "closure": lambda: in_a_closure(PREPARE),
    "method": WithMethod,
    "by name": lambda: made(lambda s, i: (s.t(image=np.array(PICTURES[i]))["image"], LABELS[i]), t=by_name),
    "whole sample": lambda: made(
        lambda s, i: s.t({"image": PICTURES[i], "target": LABELS[i]}),
        t=lambda sample: sample | {"image": PREPARE(sample["image"])},
    ),
    "steps after": lambda: made(
        lambda s, i: (NORMALISE(s.t(PICTURES[i])), np.eye(3)[LABELS[i]]),
        t=transforms.Compose(PREPARE.transforms[:2]),
    ),
    "tensors": lambda: made(
        lambda s, i: (s.t(v2.functional.to_image(PICTURES[i]) / 255), torch.tensor([LABELS[i]])),
        t=lambda x: PREPARE(transforms.functional.to_pil_image((x * 255).round().byte())),
    ),
    "wrapper": lambda: made(lambda s, i: (s.t(s.base[i][0]), s.base[i][1]), base=plain(), t=PREPARE),
    "joined": lambda: ConcatDataset(
        [Subset(in_a_closure(PREPARE), range(4)), Subset(WithMethod(), range(4, 9))]
    ),
    "loader": lambda: DataLoader(Paired(transform=PREPARE), 4, shuffle=True, drop_last=True),
    "collate": lambda: DataLoader(plain(), 4, collate_fn=stacked),
}


@pytest.mark.parametrize("way", FOUND)
def test_the_transform_is_found_and_applied_once(way):
    images, preprocess, vectors = fed(FOUND[way]())
    torch.testing.assert_close(vectors, torch.stack(list(map(PREPARE, PICTURES))).flatten(1))
    assert images.labels.tolist() == LABELS
    assert all(np.array_equal(images.open(row), PICTURES[row]) for row in range(9))
    torch.testing.assert_close(
        preprocess(picture(99).resize((50, 40))), PREPARE(picture(99).resize((50, 40)))
    )


def test_albumentations():
    albumentations = pytest.importorskip("albumentations")
    steps = albumentations.Compose([albumentations.Resize(8, 8), albumentations.Normalize()])
    data = made(
        lambda s, i: (s.t(image=np.array(PICTURES[i]))["image"].transpose(2, 0, 1), LABELS[i]), t=steps
    )
    images, preprocess, vectors = fed(data)
    assert preprocess and np.array_equal(images.open(4), PICTURES[4]) and data.t is steps
    np.testing.assert_allclose(vectors, [data[i][0].ravel() for i in range(9)])


@pytest.mark.parametrize("order", [1, -1])
def test_blue_first_arrays_give_true_colours(tmp_path, order):
    cv2, files = pytest.importorskip("cv2"), sorted(save_images(tmp_path / "images", 3).glob("*/*"))
    steps = transforms.Compose(PREPARE.transforms[1:])
    for data in (
        made(lambda _, i: steps(cv2.imread(str(files[i]))[..., ::order].copy())),
        made(lambda _, i: cv2.imread(str(files[i]))[..., ::order].transpose(2, 0, 1) / 255),
    ):
        images, preprocess, vectors = fed(data, Model("net", NET.module))
        assert np.array_equal(images.open(0), Image.open(files[0]))
        again = input_function(images, preprocess)(Image.open(files[0]))
        np.testing.assert_allclose([vectors[0], again.ravel()], [data[0].ravel()] * 2, atol=1e-6)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(TENSORS, LABELS, strict=True)


TENSORS = torch.stack([NORMALISE(transforms.ToTensor()(image)) for image in PICTURES])
RECOVERED = {
    "tensors": lambda: TensorDataset(TENSORS, torch.tensor(LABELS)),
    "arrays": lambda: list(zip(TENSORS.numpy(), LABELS, strict=True)),
    "stream": Stream,
    "loader of a stream": lambda: DataLoader(Stream(), 4),
    "generator": lambda: (batch for batch in DataLoader(Stream(), 2)),
    "cached": lambda: made(
        lambda s, i: (s.seen[i] if i in s.seen else s.seen.setdefault(i, s.t(PICTURES[i])), LABELS[i]),
        seen={},
        t=transforms.Compose(PREPARE.transforms[1:]),
    ),
}


@pytest.mark.parametrize("way", RECOVERED)
def test_pictures_are_recovered_where_no_transform_is_seen(way):
    images, preprocess, vectors = fed(RECOVERED[way]())
    assert torch.equal(vectors, TENSORS.flatten(1)) and images.labels.tolist() == LABELS
    with Parcel.of(images, [4], {}).opened() as sent:
        assert np.array_equal(images.open(4), PICTURES[4]) and np.array_equal(sent.open(0), PICTURES[4])
    torch.testing.assert_close(input_function(images, preprocess)(PICTURES[4]), TENSORS[4])
    with pytest.raises(ConxpError, match="twice"):
        choose_preprocessing(NET, images, PREPARE)


def test_items_that_one_transform_does_not_account_for_go_in_as_they_are():
    flipped = transforms.Compose([PREPARE, lambda tensor: tensor.flip(2)])
    for data in (
        ConcatDataset([in_a_closure(PREPARE), in_a_closure(flipped)]),
        made(lambda s, i: (s.t(PICTURES[i]) + (i == 8), LABELS[i]), t=PREPARE),
        TensorDataset(255 * TENSORS.sigmoid()),
    ):
        assert torch.equal(fed(data)[2], torch.stack([data[i][0] for i in range(len(data))]).flatten(1))


def test_tensors_from_0_to_1_are_pictures_to_a_model_with_preprocessing_of_its_own():
    images = load_images(TensorDataset(torch.stack(list(map(transforms.ToTensor(), PICTURES)))))
    assert choose_preprocessing(NET, images, None) is NET.preprocess
    assert choose_preprocessing(Model("net", NET.module, imagenet=True), images, None) is None


def test_grey_pictures_and_flat_tensors():
    grey = [image.convert("L") for image in PICTURES]
    data = made(lambda s, i: (s.t(grey[i]).flatten(), LABELS[i]), t=transforms.ToTensor())
    assert torch.equal(fed(data)[2], torch.stack([data[i][0] for i in range(9)]))


def test_deep_arrays_and_pictures_share_one_scale():
    grey = [np.asarray(image.convert("L")) // (1 + 7 * i) for i, image in enumerate(PICTURES)]
    deep = [(pixels * (4095 / 255)).round().astype(np.uint16) for pixels in grey]
    for items in deep, list(map(Image.fromarray, deep)):
        assert np.array_equal(load_images(items).open(8).convert("L"), grey[8])


def test_a_random_data_set_gives_its_pictures_but_no_input():
    torch.manual_seed(0)
    for chance in 0.5, 0.1:
        steps = transforms.Compose([transforms.RandomHorizontalFlip(chance), PREPARE])
        images = load_images(ConcatDataset([in_a_closure(steps)] * 5))
        assert np.array_equal(images.open(3), PICTURES[3]) and choose_preprocessing(NET, images, PREPARE)
        with pytest.raises(ConxpError, match="random"):
            sample_batch(images, choose_preprocessing(NET, images, None))
    noisy = made(lambda _, i: TENSORS[i] + torch.rand(1))
    for source in noisy, DataLoader(Subset(noisy, range(9)), batch_size=None):
        with pytest.raises(ConxpError, match="random"):
            load_images(source)


def test_a_loaders_sampler_chooses_the_images():
    images = load_images(DataLoader(plain(), 2, sampler=torch.utils.data.SubsetRandomSampler([7, 2, 3])))
    assert (images.names, images.labels.tolist()) == (("#2", "#3", "#7"), [2, 0, 1])


def named(images):
    return [images.classes[label] if label >= 0 else None for label in images.labels]


def test_class_names_pass_through_whatever_leaves_the_labels_alone(tmp_path):
    folder = datasets.ImageFolder(save_images(tmp_path / "images", 3), PREPARE)
    wrapped = made(lambda s, i: s.base[8 - i], base=Subset(folder, range(9)))
    assert named(load_images(wrapped)) == [name for name in reversed(COLOURS) for _ in range(3)]
    assert folder.transform is PREPARE
    assert load_images(made(lambda s, i: (s.base[i][0], s.base[i][1] > 1), base=folder)).classes == ("0", "1")
    folder.target_transform = lambda label: 2 - label
    assert load_images(folder).classes == ("0", "1", "2")
    assert load_images(plain(classes=[2, 0, 1])).classes == ("0", "1", "2")
    joined = load_images(ConcatDataset([plain(classes="abc"), plain(classes="cde")]))
    assert named(joined) == [*"abc" * 3, *"cde" * 3]


def test_a_folder_that_numbers_its_own_classes_keeps_their_names(tmp_path):
    order = dict(zip(COLOURS, [2, 0, 1], strict=True))

    class Reordered(datasets.ImageFolder):
        def find_classes(self, root):
            return list(order), order

    too_late = datasets.ImageFolder(save_images(tmp_path, 1))
    too_late.class_to_idx = order
    assert named(load_images(Reordered(tmp_path))) == named(load_images(too_late)) == list(COLOURS)


def test_labels_as_data_sets_give_them():
    def labelled(*labels):
        return named(load_images(list(zip(PICTURES, labels, strict=False))))

    assert labelled(-1, 1, None) == ["-1", "1", None] and labelled(-1, 2.0, -100) == [None, "2", None]
    for label, cause in (
        ([0.9, 0.1], "several labels"),
        (0.5, "the label 0.5"),
    ):
        with pytest.raises(ConxpError, match=cause):
            labelled(label, [1])
    assert named(load_images([{"image": PICTURES[0], "image_id": 7}])) == [None]


@pytest.fixture
def hub():
    library = pytest.importorskip("datasets")
    kinds = {
        "photo": library.Image(),
        "year": library.Value("int32"),
        "kind": library.ClassLabel(names=[*"zyx"]),
    }
    columns = {"photo": PICTURES, "year": [1999] * 9, "kind": LABELS}
    return library.Dataset.from_dict(columns, library.Features(kinds))


def test_a_hugging_face_data_set_keeps_its_names(hub):
    def prepare(batch):
        return {"pixel_values": [PREPARE(image) for image in batch.pop("photo")], "labels": batch["kind"]}

    undecoded = hub.cast_column("photo", type(hub.features["photo"])(decode=False))
    for source in (
        hub,
        hub.with_format("torch"),
        undecoded,
        hub.to_iterable_dataset(),
        hub.with_transform(prepare),
    ):
        images = load_images(source)
        assert images.classes == tuple("zyx") and images.labels.tolist() == LABELS
        assert np.array_equal(images.open(5), PICTURES[5])
    assert torch.equal(fed(source)[2], torch.stack(list(map(PREPARE, PICTURES))).flatten(1))
    images = load_images(hub.train_test_split(3, shuffle=False))
    assert named(images) == [*"zyx" * 3] and images.held_out.tolist() == [False] * 6 + [True] * 3


def test_a_pair_of_arrays_is_images_and_their_labels():
    pixels = np.stack(PICTURES)
    images = load_images((pixels, np.array(LABELS)))
    assert images.labels.tolist() == LABELS and (np.asarray(images.open(4)) == pixels[4]).all()
    with pytest.raises(ConxpError, match="9 images, but 8 labels"):
        load_images((pixels, LABELS[1:]))
