"""Which classes a set of images has, and which of a model's outputs stands for each."""

import numpy as np
import pytest
from toy import picture

from conxp import ConxpError
from conxp.data.classes import like_lists
from conxp.data.sources import load_images
from conxp.models.answers.outputs import match_outputs, settle_order
from conxp.runs.preparing.zero_shot import zero_shot_classes


def folder_of(root, *folders):
    for number, folder in enumerate(folders):
        (root / folder).mkdir(parents=True, exist_ok=True)
        picture(number).save(root / folder / f"{number}.png")
    return load_images(root)


def table_of(root, labels):
    folder_of(root, *[""] * len(labels))
    (root / "t.csv").write_text("path,label\n" + "".join(f'{i}.png,"{y}"\n' for i, y in enumerate(labels)))
    return load_images(root / "t.csv")


def labels_of(images):
    return [images.classes[label] if label >= 0 else None for label in images.labels]


@pytest.mark.parametrize(
    "labels", [["-1", "0", "1"], ["A", "A+", "A-"], ["1-12", "11-2", "112"], ["HER2", "HER2-", "x -1", "x 1"]]
)
def test_a_sign_tells_classes_apart(tmp_path, labels):
    for images in folder_of(tmp_path / "f", *labels), table_of(tmp_path / "t", labels):
        assert labels_of(images) == labels
        assert len(set(zero_shot_classes(images)[0])) == len(labels)
        backwards = tuple(len(labels) - 1 - labels.index(name) for name in images.classes)
        assert match_outputs(len(labels), images.classes, labels[::-1]).of_class == backwards
        assert zero_shot_classes(images, labels[::-1])[1] == backwards


def test_signed_numbers_are_in_numeric_order(tmp_path):
    assert table_of(tmp_path, ["-1.0", "+1", "-2", "-1"]).classes == ("-2", "-1", "+1")


def test_letter_case_merges_only_spellings_of_one_word(tmp_path):
    assert len(folder_of(tmp_path / "s", "train/Cat", "train/dog", "val/cat", "val/dog").classes) == 2
    for images in table_of(tmp_path / "t", ["A", "a"]), folder_of(tmp_path / "f", "Aleph", "Aleph_"):
        assert images.labels.tolist() == [0, 1]
        with pytest.raises(ConxpError, match="both named"):
            zero_shot_classes(images)
        assert zero_shot_classes(images, names={images.classes[1]: "small"})[0][1] == "small"


@pytest.mark.parametrize(
    "labels",
    [
        ["glass;recyclable", "paper"],
        ["Edema|Mass", "No Finding"],
        ["['glass', 'paper']", "['glass']"],
        ["glass, paper", "paper, tin", "glass"],
        ["16 0", "16", "0"],
        ["glass,recyclable", "glass", "paper"],
        ["cat+dog", "cat", "dog", *"abcdefghijklm"],
        ["sea", "sky", "sun", "sea sky", "sea sun"],
    ],
)
def test_several_labels_in_a_cell_are_noticed(labels):
    assert like_lists(labels)


def test_names_with_commas_and_spaces_are_single_labels(tmp_path):
    labels = [
        "tench, Tinca tinca",
        "car",
        "police",
        "police car",
        "C",
        "C++",
        "A+",
        "A",
        "T-shirt/top",
        "top",
    ]
    labels += [f"{plant}, {state}" for plant in ("apple", "corn") for state in ("healthy", "scab")]
    images = table_of(tmp_path, labels)
    assert not like_lists(images.classes)
    assert sorted(labels_of(images)) == sorted(labels)


@pytest.mark.parametrize(
    "layout",
    [
        {"test/images": None, "train/a/images": "a", "train/b/images": "b", "val/images": None},
        {"test/unknown": None, "train/a": "a", "train/b": "b", "val/b/day1": "b", "val/b/day2": "b"},
        {"test/test/a": "a", "test/test/b": "b", "train/train/a": "a", "train/train/b": "b"},
        {"x_pred/x_pred": None, "x_test/x_test/a": "a", "x_train/x_train/a": "a", "x_train/x_train/b": "b"},
        {"all/test_images": None, "all/train/a": "a", "all/train/b": "b"},
        {"train/a": "a", "val/a": "a"},
        {"bullet_train": "bullet_train", "test_tube": "test_tube"},
        {"train/a": "a", "train/b": "b", "unlabeled": None},
        {
            f"{kind}/{time}": kind
            for kind in ("bullet train", "cat", "test tube")
            for time in ("day", "night")
        },
        {f"{kind}/{time}": kind for kind in ("bus", "train") for time in ("day", "night")},
    ],
)
def test_only_a_class_becomes_a_class(tmp_path, layout):
    assert labels_of(folder_of(tmp_path, *layout)) == list(layout.values())


@pytest.mark.parametrize("other", ["eval", "holdout", "external"])
def test_classes_beside_the_training_split_are_held_out(tmp_path, other):
    images = folder_of(tmp_path, f"{other}/a", f"{other}/b", "train/a", "train/a", "train/b")
    assert labels_of(images) == [*"abaab"] and images.held_out.tolist() == [1, 1, 0, 0, 0]


def test_splits_with_no_class_in_common_are_refused(tmp_path):
    with pytest.raises(ConxpError, match="may not be classes"):
        folder_of(tmp_path, "train/cat", "train/dog", "test/batch1", "test/batch2")


def settled(classes, trained, accuracy=0.4, **known):
    """For a weak model whose outputs are the classes `trained`."""
    random, labels = np.random.default_rng(0), np.arange(240) % len(classes)
    true = np.array([trained.index(name) for name in classes])
    predictions = np.where(random.random(240) < accuracy, true[labels], random.integers(0, len(trained), 240))
    outputs = settle_order(match_outputs(len(trained), classes, **known), labels, predictions)
    assert outputs.of_class == tuple(true)
    return outputs.shown(classes)


@pytest.mark.parametrize("form", ["{}", "grade{}", "{}x"])
@pytest.mark.parametrize("first", [0, 1])
def test_numbered_classes_take_the_order_that_the_model_learnt(form, first):
    natural = [form.format(number) for number in range(first, first + 12)]
    for trained in natural, sorted(natural):
        assert settled(sorted(natural), trained) == tuple(trained)
    with pytest.raises(ConxpError, match=r"do not settle the order.*--classes"):
        settled(sorted(natural), natural, accuracy=0)


def test_a_table_of_numbers_keeps_its_order_unless_the_model_follows_another():
    numbers = list(map(str, range(12)))
    assert settled(numbers, numbers, accuracy=0) == tuple(numbers)
    assert settled(numbers, sorted(numbers)) == tuple(sorted(numbers))


def test_a_few_numbered_classes_find_their_outputs():
    for first in 0, 1:
        trained = list(map(str, range(first, first + 1000)))
        assert settled(["217", "482", "7"], trained) == tuple(trained)
        assert settled(["217", "482", "7"], trained, imagenet=True)[0] == "tench"
    with pytest.raises(ConxpError, match="do not settle"):
        settled(["0", "1", "2"], list(map(str, range(1000))), accuracy=0, imagenet=True)


def test_two_swapped_classes_are_never_put_down_to_their_order():
    assert settled(["Wolf", "husky"], ["Wolf", "husky"]) == ("wolf", "husky")
    with pytest.raises(ConxpError, match="do not settle"):
        settled(["Wolf", "husky"], ["husky", "Wolf"])
