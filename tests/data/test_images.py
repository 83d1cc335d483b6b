import shutil

import numpy as np
import pytest
from PIL import Image
from toy import COLOURS, picture, save_images

from conxp import ConxpError
from conxp.data.classes import class_names, find_class, readable
from conxp.data.pictures import UnreadableImage, open_picture
from conxp.data.sources import load_images

COLOUR, GREY = picture(0), picture(0).convert("L")
PALETTE = COLOUR.quantize()
SIDEWAYS = Image.Exif()
SIDEWAYS[0x0112] = 6
DEEP = np.asarray(GREY, np.uint16) * 257


@pytest.mark.parametrize(
    "name, image, options, twin",
    [
        ("grey.png", GREY, {}, GREY),
        ("grey-alpha.png", GREY.convert("LA"), {}, GREY),
        ("cmyk.tif", COLOUR.convert("CMYK"), {}, COLOUR),
        ("rgba.png", COLOUR.convert("RGBA"), {}, COLOUR),
        ("clear.png", Image.new("RGBA", (4, 4)), {}, Image.new("RGB", (4, 4), "white")),
        ("palette.gif", PALETTE, {}, PALETTE),
        ("deep.png", Image.fromarray(DEEP), {}, GREY),
        ("deep.tiff", Image.fromarray(DEEP.astype(">u2")), {}, GREY),
        ("deep.pgm", Image.fromarray(DEEP), {}, GREY),
        ("shallow.png", Image.fromarray(np.asarray(GREY, np.uint16)), {}, GREY),
        ("shallow.tiff", GREY.convert("I"), {}, GREY),
        ("bad-exif.png", COLOUR, {"exif": b"Exif\0\0not a TIFF header"}, COLOUR),
        ("float.tiff", Image.fromarray(np.asarray(GREY, np.float32) / 255), {}, GREY),
        ("turned.png", COLOUR.transpose(Image.Transpose.ROTATE_90), {"exif": SIDEWAYS}, COLOUR),
        ("lossless.WEBP", COLOUR, {"lossless": True}, COLOUR),
        ("really-png.jpg", COLOUR, {"format": "PNG"}, COLOUR),
    ],
)
def test_an_image_gives_what_its_clean_twin_gives(tmp_path, name, image, options, twin):
    image.save(tmp_path / name, **options)
    assert np.array_equal(load_images(tmp_path).open(0), twin.convert("RGB"))


@pytest.mark.parametrize(
    "pixels, photometric", [(65535 - DEEP, "miniswhite"), (DEEP.astype(np.uint32) * 65537, "minisblack")]
)
def test_a_scientific_tiff_gives_what_its_clean_twin_gives(tmp_path, pixels, photometric):
    pytest.importorskip("tifffile").imwrite(tmp_path / "scan.tif", pixels, photometric=photometric)
    assert np.array_equal(open_picture(tmp_path / "scan.tif"), GREY.convert("RGB"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".avif", ".bmp", ".gif", ".jp2", ".jpg", ".png", ".tif", ".webp"])
def test_damage_anywhere_in_a_file_never_crashes(tmp_path, suffix):
    if suffix not in Image.registered_extensions():
        pytest.skip(f"this Pillow does not write {suffix}")
    path, refused = tmp_path / f"image{suffix}", 0
    COLOUR.save(path)
    whole = path.read_bytes()
    for place in range(0, len(whole), len(whole) // 40):
        for content in whole[:place], whole[:place] + bytes(4) + whole[place + 4 :]:
            path.write_bytes(content)
            try:
                assert open_picture(path).mode == "RGB"
            except UnreadableImage:
                refused += 1
    assert refused > 20


def test_postscript_under_a_pictures_name_is_not_run(tmp_path):
    COLOUR.save(tmp_path / "drawing.jpg", "EPS")
    with pytest.raises(UnreadableImage, match="a drawing"):
        open_picture(tmp_path / "drawing.jpg")


def test_oversized_images_are_refused_before_decoding(tmp_path):
    Image.new("1", (14_000, 14_000)).save(tmp_path / "vast.png")
    Image.new("1", (1, 5_000)).save(tmp_path / "thin.png")
    for name, cause in ("vast.png", "pixels"), ("thin.png", "times the other"):
        with pytest.raises(UnreadableImage, match=cause):
            open_picture(tmp_path / name)


def described(images):
    return sorted((key, images.classes[label]) for key, label in zip(images.keys, images.labels, strict=True))


def test_a_lived_in_folder_gives_what_a_clean_one_gives(tmp_path):
    clean, messy = save_images(tmp_path / "clean"), save_images(tmp_path / "messy" / "unpacked")
    for junk in (
        ".DS_Store",
        "red/._00.png",
        "red/Thumbs.db",
        "notes.txt",
        "__MACOSX/red/00.png",
        ".git/a.png",
    ):
        (messy / junk).parent.mkdir(parents=True, exist_ok=True)
        (messy / junk).write_bytes(b"junk")
    (messy / "red/día 1").mkdir()
    (messy / "red/00.png").rename(messy / "red/día 1/é f.PNG")
    (messy / "red/01.png").unlink()
    (messy / "red/01.png").symlink_to(clean / "red/01.png")
    shutil.rmtree(messy / "BlueSky")
    (messy / "BlueSky").symlink_to(clean / "BlueSky")
    (messy / "red/loop").symlink_to(messy)
    (messy / "red/gone.png").symlink_to(tmp_path / "nowhere")
    images = load_images(messy.parent)
    assert described(images) == described(load_images(clean))
    assert list(images.skipped) == ["unpacked/red/gone.png"]


def test_splits(tmp_path):
    save_images(tmp_path / "Train", 3)
    save_images(tmp_path / "val", 2, start=3)
    images = load_images(tmp_path)
    assert images.classes == tuple(COLOURS)
    assert images.held_out.tolist() == [False] * 9 + [True] * 6
    assert load_images(tmp_path / "Train").held_out.all()
    shutil.rmtree(tmp_path / "val")
    (tmp_path / "test").mkdir()
    picture(0).save(tmp_path / "test/unlabelled.png")
    assert load_images(tmp_path).held_out.all()


def test_a_class_named_train_is_no_split(tmp_path):
    save_images(tmp_path)
    (tmp_path / "red").rename(tmp_path / "train")
    assert load_images(tmp_path).classes == ("BlueSky", "green_field", "train")


def test_a_table_gives_what_the_folders_give(tmp_path):
    folders = load_images(save_images(tmp_path))
    lines = [name.replace("/", "\\") + ";" + name.split("/")[0] for name in reversed(folders.names)]
    table = tmp_path / "labels.csv"
    table.write_text("\n".join(["File;Class", *lines, lines[0], "absent.png;RED."]))
    images = load_images(table)
    assert (images.names, described(images)) == (folders.names, described(folders))
    assert list(images.skipped) == ["absent.png"]
    table.write_text("path,label\nred/00.png,red\nred/00.png,blue\n")
    with pytest.raises(ConxpError, match="two labels, on lines 2 and 3"):
        load_images(table)


def test_a_tables_numbered_and_missing_labels(tmp_path):
    names = load_images(save_images(tmp_path)).names
    cells = ["1.0e+01", "2.0", "2", "9", "NaN", "#N/A", "NA", ""]
    rows = [f"{name},{cell},Test." for name, cell in zip(names, cells, strict=False)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,split", *rows]))
    images = load_images(tmp_path / "labels.csv")
    assert images.classes == ("2", "9", "10") and set(images.splits) == {"test"}
    assert images.labels.tolist() == [2, 0, 0, 1, -1, -1, -1, -1]


def test_a_datasets_unreadable_file_is_skipped_and_shifts_no_label(tmp_path):
    from torchvision import datasets

    (save_images(tmp_path, 2) / "BlueSky/01.png").write_bytes(b"junk")
    images = load_images(datasets.ImageFolder(tmp_path))
    assert list(images.skipped) == ["#1"] and images.labels.tolist() == [0, 1, 1, 2, 2]
    assert np.array_equal(images.open(1), Image.open(tmp_path / "green_field/00.png"))


def test_identical_files_under_different_labels_are_reported(tmp_path):
    save_images(tmp_path)
    shutil.copy(tmp_path / "red/00.png", tmp_path / "BlueSky/copy.png")
    shutil.copy(tmp_path / "red/01.png", tmp_path / "red/copy.png")
    assert load_images(tmp_path).conflicts() == [("BlueSky/copy.png", "red/00.png")]


def test_sources_that_make_no_sense(tmp_path, monkeypatch):
    for source, cause in (
        (tmp_path, "no images"),
        (tmp_path / "x", "not exist"),
        ([], "empty"),
        ("", "empty"),
        (3, "not int"),
    ):
        with pytest.raises(ConxpError, match=cause):
            load_images(source)
    monkeypatch.setattr("conxp.data.images.MAX_IMAGES", 5)
    with pytest.raises(ConxpError, match="limit"):
        load_images(save_images(tmp_path))


def test_class_names():
    folders = [
        "AnnualCrop",
        "pickup_truck",
        "001.Black_Tern",
        "n02085620-Chihuahua",
        "SUV",
        "T-shirt",
        "3_wood",
    ]
    expected = ["annual crop", "pickup truck", "black tern", "chihuahua", "suv", "t-shirt", "3 wood"]
    assert list(map(readable, folders)) == expected
    assert class_names(["n01440764", "SeaLake"], {"sea lake": "open water"}) == ("tench", "open water")
    with pytest.raises(ConxpError, match="both named"):
        class_names(["cat", "dog"], {"cat": "Dog"})
    assert find_class("Annual-Crop", {"AnnualCrop": 4}) == 4
    with pytest.raises(ConxpError, match="Did you mean 'truck'"):
        find_class("trcuk", {"truck": 0, "ship": 1})
