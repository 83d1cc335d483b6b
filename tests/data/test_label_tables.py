"""Tables as Kaggle and Roboflow give them, and Parquet as Hugging Face does."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from toy import picture

from conxp import ConxpError, progress
from conxp.data.classes import for_outputs
from conxp.data.sources import load_images

TRAIN = {"train/1.jpg": "cat", "train/2.png": "dog", "train/3.JPG": "cat"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / ".cache"))
    for name in *TRAIN, "test/1.jpg", "test/2.png":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        picture(len(name)).save(tmp_path / name)
    monkeypatch.chdir(tmp_path)


def labelled(images):
    return {
        name: images.classes[y] if y >= 0 else None
        for name, y in zip(images.names, images.labels, strict=True)
    }


def table(text, name="labels.csv"):
    with open(name, "w") as file:
        file.write(text)
    return load_images(name)


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n1,cat\n2,dog\n3,cat\n",
        "Pets of May\n\nbreed;Photo\ncat;1.jpg\ndog;2.png\ncat;3.jpg\n",
        ",owner_id,id_code,diagnosis\n0,1,1,cat\n1,1,2,dog\n2,1,3,cat\n",
        "path,class\n/kaggle/input/train/1.jpg,cat\nC:\\pets\\train\\2.png,dog\ntrain/3,cat\n",
        "filename, cat, dog\ntrain/1.jpg, 1, 0\ntrain/2.png, 0, 1\ntrain/3.JPG, 1, 0\n",
        "image_id,width,cat,dog\n1,24,1.0,0.0\n2,24,0.0,1.0\n3,24,True,\n",
    ],
)
def test_a_table_finds_its_files_and_labels(text):
    assert labelled(table(text)) == TRAIN


def test_a_split_tells_which_folder_an_id_is_in():
    assert [*labelled(table("id,label\n1,cat\n2,dog\n", "testLabels.csv"))] == ["test/1.jpg", "test/2.png"]
    assert [*labelled(table("id,label\n2,cat\n3,dog\n", "test.csv"))] == ["test/2.png"]
    both = table("id,label,split\n1,cat,train\n1,dog,test\n")
    assert labelled(both) == {"test/1.jpg": "dog", "train/1.jpg": "cat"}


def test_a_column_for_each_class_gives_their_order_and_spelling():
    images = table("image,SeaLake,Forest,River\n3,0,0,1\n2,1,0,0\n1,,,\n")
    assert images.classes == ("SeaLake", "Forest", "River") and images.labels.tolist() == [-1, 0, 2]


def test_roboflows_folders(tmp_path):
    (tmp_path / "train/_classes.csv").write_text(
        "filename, cat, dog\n1.jpg, 1, 0\n2.png, 0, 1\n3.JPG, 1, 0\n"
    )
    (tmp_path / "test/_classes.csv").write_text("filename, cat, dog\n1.jpg, 0, 1\n")
    images = load_images(tmp_path)
    assert labelled(images) == TRAIN | {"test/1.jpg": "dog"} and images.held_out.tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("id,label\n1,cat\n2,dog\n", "could mean test/1.jpg or train/1.jpg"),
        ("path,label\nx.jpg,cat\n", r"looked in .* and every folder below it.*'x.jpg'"),
        ("id,age,dx\n3,40,cat\n", "no column 'label', only id, age, dx"),
        ("1,cat\n2,dog\n3,cat\n", "needs a header"),
        ("Pets, May\nid,breed\n2,dog\n3,cat\n", "line 2, .* may be the header"),
    ],
)
def test_an_unclear_table_is_refused(text, cause):
    with pytest.raises(ConxpError, match=cause):
        table(text)


def test_parquet_keeps_its_names_and_splits(tmp_path):
    def stored(seed):
        picture(seed).save(file := io.BytesIO(), "PNG")
        return {"bytes": file.getvalue(), "path": None}

    about = {"huggingface": json.dumps({"info": {"features": {"kind": {"names": ["zebra", "ant", "owl"]}}}})}
    (folder := tmp_path / "hub" / "data").mkdir(parents=True)
    for split, seeds, labels in ("train", [0, 1], [1, 0]), ("test", [2, 3], [1, -1]):
        columns = {"img": [*map(stored, seeds), None], "year": [1, 2, 3], "kind": [*labels, 0]}
        pq.write_table(pa.table(columns, metadata=about), folder / f"{split}-00000-of-00001.parquet")
    for _ in range(2):
        images = load_images(folder.parent)
        assert images.classes == ("zebra", "ant", "owl") and images.labels.tolist() == [1, -1, 0, 1, 0, 0]
        assert images.splits == ("test",) * 3 + ("train",) * 3 and np.array_equal(images.open(3), picture(0))
        images.item(3).write_bytes(b"cut short")
    (folder / "train-00000-of-00001.parquet").write_text("version https://git-lfs")
    with pytest.raises(ConxpError, match="Cannot unpack"):
        load_images(folder)


@pytest.mark.parametrize(
    ("column", "train", "held", "split"),
    [
        ("data set", "train", "valid", "valid"),
        ("Usage", "Training", "PublicTest", "test"),
        ("is_valid", "False", "True", "valid"),
        ("is_training_image", "1", "0", "test"),
    ],
)
@pytest.mark.parametrize("labels", [("label", "cat", "dog"), ("cat,dog", "1,0", "0,1")])
def test_the_splits_are_known_by_what_their_column_holds(column, train, held, split, labels):
    heading, cat, dog = labels
    rows = f"train/1.jpg,{cat},{train}\ntrain/2.png,{dog},{train}\ntrain/3.JPG,{cat},{held}\n"
    images = table(f"fname,{heading},{column}\n{rows}")
    assert labelled(images) == TRAIN and images.held_out.tolist() == [False, False, True]
    assert images.splits[2] == split


def test_labels_files_and_marks_are_no_splits():
    images = table("id,label,test passed\ntrain/1,train,1\ntest/1,test tube,0\n")
    assert images.classes == ("test tube", "train") and images.splits == ("", "")


def test_a_folder_of_tables_may_lie_beside_the_images(tmp_path):
    (tmp_path / "annotations").mkdir()
    images = table("id,label\n1,cat\n2,dog\n3,cat\n", "annotations/train.csv")
    assert labelled(images) == {f"../{name}": label for name, label in TRAIN.items()}


def test_a_folder_without_classes_reads_its_metadata_and_points_out_other_tables(tmp_path, capsys):
    (tmp_path / "train/metadata.csv").write_text("file_name,text\n1.jpg,A cat.\n")
    with progress.showing(True):
        assert not load_images(tmp_path).labelled.any()
    assert "train/metadata.csv" in capsys.readouterr().err
    (tmp_path / "train/metadata.csv").write_text("file_name,label\n1.jpg,cat\n2.png,dog\n3.JPG,cat\n")
    (tmp_path / "test/metadata.csv").write_text("file_name,label\n1.jpg,dog\n")
    images = load_images(tmp_path)
    assert labelled(images) == TRAIN | {"test/1.jpg": "dog"} and images.held_out.sum() == 1


def test_a_last_column_with_no_image_needs_no_output():
    images = table("image,cat,dog,UNK\n1,1,0,0\n2,0,1,0\n3,1,0,0\n")
    assert for_outputs(images, 2).classes == ("cat", "dog") and len(for_outputs(images, 3).classes) == 3


def test_a_data_frame_gives_its_files_labels_and_splits():
    frame = pd.DataFrame({"file": [*TRAIN], "label": [*TRAIN.values()], "split": ["train", "val", "train"]})
    images = load_images(frame.set_axis([7, 3, 5]))
    assert [*labelled(images).values()] == [*TRAIN.values()] and images.splits == ("train", "val", "train")
    assert images.keys == load_images("train").keys
