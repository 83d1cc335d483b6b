"""Images of over 8 bits, and EXIF as cameras really write it."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from toy import COLOURS, WORDS, picture, save_clip

import conxp
from conxp import ConxpError
from conxp.data.parcels import Parcel
from conxp.data.pictures import open_picture
from conxp.data.sources import load_images
from conxp.report.thumbnails import make_thumbnails

BRIGHT = np.asarray(picture(0).resize((60, 40)))
DIM = BRIGHT // 32


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / "cache"))


def save_deep(path, pixels, bits=12):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((pixels * ((2**bits - 1) / 255)).round().astype(np.uint16)).save(path)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_a_set_shares_one_scale(tmp_path, bits):
    hot = BRIGHT[..., 0].astype(float)
    hot[0, 0] = 255 * 65535 / (2**bits - 1)
    for name, pixels in ("a.png", BRIGHT[..., 0]), ("b.tif", DIM[..., 0]), ("c.png", hot):
        save_deep(tmp_path / name, pixels, bits)
    Image.fromarray(DIM).save(tmp_path / "d.png")
    images = load_images(tmp_path)
    assert f"{bits}-bit" in images.notes[0]
    with Parcel.of(images, range(4), {}).opened() as sent:
        for row, twin in (0, BRIGHT[..., [0] * 3]), (1, DIM[..., [0] * 3]), (3, DIM):
            assert np.array_equal(images.open(row), twin) and np.array_equal(sent.open(row), twin)


@pytest.mark.parametrize(("mark", "marked"), [(65535, 12), (30000, 1)])
def test_a_small_mark_does_not_set_the_scale(tmp_path, mark, marked):
    for number in range(12):
        pixels = BRIGHT[..., 0].astype(np.uint16) * 16
        pixels[0, 0] = number
        pixels[2:8, 2:8] = mark if number < marked else 0
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    assert load_images(tmp_path).white == 4095


@pytest.mark.parametrize(
    ("peak", "white"), [(0.02, 1 / 32), (0.4, 1), (1.2, 1), (1.7, 2), (10, 16), (200, 255)]
)
def test_floats_on_any_scale_are_visible(tmp_path, peak, white):
    Image.fromarray((BRIGHT[..., 0] * (peak / 255)).astype(np.float32)).save(tmp_path / "a.tif")
    images = load_images(tmp_path)
    assert images.white == white and np.max(images.open(0)) == round(255 * min(1, peak / white))


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}])
def test_deep_colour_keeps_its_low_bits(tmp_path, options):
    pixels = (BRIGHT * (4095 / 255)).round().astype(np.uint16)
    pytest.importorskip("tifffile").imwrite(tmp_path / "a.tif", pixels, **options)
    assert np.array_equal(load_images(tmp_path).open(0), BRIGHT)


def test_the_cache_a_saved_run_and_new_images_keep_to_the_scale(tmp_path):
    clip, options = save_clip(tmp_path / "clip"), {"templates": ["a {}"], "concepts": WORDS, "limit": 2}
    for number, name in enumerate([*COLOURS] * 3):
        grey = np.asarray(picture(number).convert("L")) // (8 if number else 1)
        save_deep(tmp_path / "deep" / name / f"{number}.png", grey)
        (tmp_path / "plain" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(grey).save(tmp_path / "plain" / name / f"{number}.png")
    dim = tmp_path / "deep" / "red"
    conxp.explain_model(clip, dim, classes=list(COLOURS), **options)  # cached as 10-bit data
    plain = conxp.explain_model(clip, tmp_path / "plain", **options).subject
    conxp.explain_model(clip, tmp_path / "deep", out=tmp_path / "run", **options)
    saved = conxp.load_run(tmp_path / "run").subject
    np.testing.assert_allclose(saved.features, plain.features, atol=1e-5)
    assert "12-bit" in (tmp_path / "run/report.html").read_text()
    thumbnails = make_thumbnails(saved.images, range(9), {})
    assert thumbnails == make_thumbnails(plain.images, range(9), {}) and all(thumbnails.values())

    later = conxp.explain_model(None, dim, from_run=tmp_path / "run")
    np.testing.assert_allclose(later.subject.features, plain.features[6:], atol=1e-5)
    save_deep(dim / "full.png", BRIGHT[..., 0], 16)
    with pytest.raises(ConxpError, match=r"16-bit data.*another scale"):
        conxp.explain_model(None, dim, from_run=tmp_path / "run")


def test_a_run_of_the_first_format_takes_no_images_at_a_scale_that_it_never_used(tmp_path):
    white = conxp.load_run(Path(__file__).parents[1] / "data" / "run-v1").subject.images.white
    save_deep(tmp_path / "full.png", BRIGHT[..., 0], 16)
    save_deep(tmp_path / "narrow.png", BRIGHT[..., 0])
    assert load_images(tmp_path / "full.png", white).white == 65535
    with pytest.raises(ConxpError, match="another scale"):
        load_images(tmp_path / "narrow.png", white)


@pytest.mark.parametrize("tag, kind, value", [(0x011A, 2, b"72\0\0"), (0x0110, 11, b"\0\0\0\x3f")])
def test_a_mistyped_exif_tag_does_not_stop_the_turn(tag, kind, value):
    def jpeg(*entries):
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + b"".join(entries) + bytes(4)
        Image.fromarray(BRIGHT).save(file := io.BytesIO(), "JPEG", exif=exif)
        return file.getvalue()

    turned, mistyped = (
        struct.pack("<HHII", 0x0112, 3, 1, 6),
        struct.pack("<HHI", tag, kind, 1 + 2 * (kind == 2)),
    )
    assert np.array_equal(open_picture(jpeg(turned, mistyped + value)), np.rot90(open_picture(jpeg()), -1))
