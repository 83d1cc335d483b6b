"""Several labels to an image, in the forms that people keep them, and telling them from single ones."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

from conxp import ConxpError
from conxp.models.own_model import classify, open_classifier
from conxp.runs.preparing.preparation import Inputs, embed_inputs

NAMES = ("cat", "dog", "red fox")
MARKS = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 0], [0, 1, 1], [1, 1, 1], [0, 0, 1]] * 10)
PICTURES = [Image.new("RGB", (8, 8), (row, 0, 0)) for row in range(len(MARKS))]


def head(*ending, count=3):
    """The features are the marks, so that it is always right."""
    layer = nn.Linear(3, count)
    layer.weight.data, layer.bias.data = 2 * torch.eye(count, 3), -torch.ones(count)
    return nn.Sequential(layer, *ending)


def read(images, model=None, features=MARKS, **options):
    inputs = Inputs.of(model or head(), images, features=features, **options)
    opened = open_classifier(inputs.source, inputs.load(), inputs.classes)
    return classify(opened, inputs.source, opened.images, None, 0, None)


@pytest.fixture
def table(tmp_path):
    for row, picture in enumerate(PICTURES):
        picture.save(tmp_path / f"{row:02}.png")

    def write(headings, cells):
        frame = pd.DataFrame(cells, columns=headings)
        frame.insert(0, "id", [f"{row:02}" for row in range(len(frame))])
        frame.to_csv(tmp_path / "labels.csv", index=False)
        return tmp_path / "labels.csv"

    return write


def listed(join, names=NAMES):
    return [join([name for name, mark in zip(names, row, strict=True) if mark]) for row in MARKS]


@pytest.mark.parametrize("no, yes", [(0, 1), (0.0, 1.0), (False, True), (-1, 1), ("", "x"), ("No", "Yes")])
def test_a_column_for_each_label(table, no, yes):
    subject = read(table(NAMES, np.where(MARKS, yes, no)))
    assert subject.classes == NAMES and (subject.labels == MARKS).all() and subject.accuracy == (60, 60)


@pytest.mark.parametrize(
    "cells",
    [
        *(listed(separator.join) for separator in (";", "|", ", ", "+")),
        listed(" ".join, ("cat", "dog", "red_fox")),
        listed(str),
        listed(lambda names: str(np.array(names).tolist()).replace(",", "")),
        listed(lambda names: "|".join(names) or "No Finding"),
    ],
)
def test_a_list_in_one_column(table, cells):
    subject = read(table(["tags"], cells))
    assert subject.classes == NAMES and (subject.labels == MARKS).all()


@pytest.mark.parametrize("cells", [listed(" ".join, ("2", "9", "10")), [str(row) for row in MARKS.tolist()]])
def test_numbers_in_one_column(table, cells):
    subject = read(table(["labels"], cells), classes=NAMES)
    assert subject.classes == NAMES and (subject.labels == MARKS).all()


def test_the_outputs_names_choose_among_the_columns_and_order_them(table):
    images = table(["red fox", "indoors", "cat", "dog"], np.c_[MARKS[:, 2], MARKS[::-1, 0], MARKS[:, :2]])
    assert (read(images, classes=NAMES).labels == MARKS).all()
    with pytest.raises(ConxpError, match=r"3 outputs.*4 classes.*--classes"):
        read(images)
    with pytest.raises(ConxpError, match="no output for"):
        read(images, classes="cat,dgo,red fox")
    with pytest.raises(ConxpError, match=r"another order.*cat,dog,red fox"):
        read(table(NAMES[::-1], MARKS[:, ::-1]))


def test_what_is_blank_or_in_doubt_is_not_judged(table):
    cells = MARKS.astype(object)
    cells[0, 0], cells[1, 1], cells[2] = "", -1, ""
    subject = read(table(NAMES, cells))
    assert subject.labels[:3].tolist() == [[-1, 0, 0], [1, -1, 0], [-1, -1, -1]] and subject.accuracy == (
        59,
        59,
    )
    split = table(["labels", "split"], np.c_[listed(";".join)[:50] + [""] * 10, ["val"] * 50 + ["test"] * 10])
    assert read(split).accuracy == (50, 50)
    cells[3] = "maybe"
    with pytest.raises(ConxpError, match="line 5, has 'maybe' under 'cat'"):
        read(table(NAMES, cells))


def test_labels_in_python():
    class Named(torch.utils.data.Dataset):
        classes = NAMES

        def __init__(self, labels):
            self.labels = labels

        def __len__(self):
            return len(PICTURES)

        def __getitem__(self, row):
            return PICTURES[row], self.labels[row]

    for labels in torch.tensor(MARKS).float(), MARKS > 0, listed(list), listed(list, range(3)):
        subject = read(Named(labels))
        assert subject.classes == NAMES and (subject.labels == MARKS).all()
    assert read(PICTURES, labels=pd.DataFrame(MARKS, columns=NAMES)).classes == NAMES
    assert (read(PICTURES, labels=MARKS, classes=NAMES).labels == MARKS).all()
    for labels, cause in (MARKS[1:], "59 rows"), (MARKS / 2, "matrix of 0 and 1"):
        with pytest.raises(ConxpError, match=cause):
            read(PICTURES, labels=labels)


def test_a_hugging_face_column_of_lists(tmp_path):
    library = pytest.importorskip("datasets")
    kinds = {"image": library.Image(), "labels": library.Sequence(library.ClassLabel(names=[*NAMES]))}
    data = library.Dataset.from_dict(
        {"image": PICTURES, "labels": listed(list, range(3))}, library.Features(kinds)
    )
    data.to_parquet(tmp_path / "data.parquet")
    for subject in read(data), read(tmp_path / "data.parquet"):
        assert subject.classes == NAMES and (subject.labels == MARKS).all()


def test_neither_kind_of_model_is_silently_taken_for_the_other(table):
    single = np.eye(3, dtype=int)[np.arange(60) % 3]
    slip = single.copy()
    slip[7] = 1
    for cells, model, options, cause in [
        (single, head(nn.Sigmoid()), {}, "sigmoid.*--multi-label.*--single-label"),
        (slip, head(), {}, "07.png is marked with several classes.*--multi-label"),
        (MARKS, head(), {"single_label": True}, "several classes"),
        (MARKS, head(nn.Softmax(1)), {}, "softmax"),
        (single, head(nn.Softmax(1)), {"multi_label": True}, "softmax"),
    ]:
        with pytest.raises(ConxpError, match=cause):
            read(table(NAMES, cells), model, **options)
    for cells in single, slip:
        assert (read(table(NAMES, cells), features=single, multi_label=True).labels == cells).all()
    assert read(table(NAMES, single), head(nn.Sigmoid()), single, single_label=True).labels.ndim == 1
    assert read(PICTURES, head(nn.Sigmoid()), classes=NAMES).predictions.tolist() == MARKS.tolist()

    # As many outputs as there are combinations, or as there are words in the names of single classes.
    with pytest.raises(ConxpError, match="lists several classes"):
        read(table(["label"], ["cat", "cat;dog", "fox"] * 20))
    with pytest.raises(ConxpError, match=r"labels have 4 \(cat, dgo, dog, fox\), for 3 outputs"):
        read(table(["label"], ["cat", "cat;dog", "fox", "fox;dgo"] * 15))
    with pytest.raises(ConxpError, match="4 outputs, but the images have 3 classes"):
        read(table(["label"], ["red car", "red bus", "blue car"] * 20), head(count=4))
    for images in table(NAMES, MARKS), table(["label"], listed(";".join)):
        with pytest.raises(ConxpError, match="multi-label"):
            embed_inputs(Inputs.of(None, images))


def test_thresholds_as_people_give_them(table, tmp_path):
    images = table(NAMES, MARKS)
    (file := tmp_path / "thresholds.csv").write_text("Class;Threshold\nRed_Fox;0,8\ncat;0,2\n")
    for given in (
        "0.2,0.5,0.8",
        "[.2 .5 .8]",
        "cat=0.2, Red Fox=0.8",
        torch.tensor([0.2, 0.5, 0.8]),
        file,
        str(file),
    ):
        subject = read(images, threshold=given)
        assert subject.thresholds == pytest.approx((0.2, 0.5, 0.8))
        assert subject.predictions.mean(0).tolist() == [1, 0.5, 0]
    assert read(images, threshold="0.3").thresholds == (0.3,) * 3
    for given, cause in (30, "between 0 and 1"), ("0.2,0.3", "2 thresholds for 3"), ("dgo=0.2", "'dog'"):
        with pytest.raises(ConxpError, match=cause):
            read(images, threshold=given)
