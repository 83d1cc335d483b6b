import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from skimage import data
from torchvision import transforms

from conxp.pixels import looks
from conxp.pixels.maps import over_picture, seen_part


@pytest.mark.parametrize(
    "steps",
    [
        [transforms.Resize((64, 64))],
        [transforms.Resize(80), transforms.CenterCrop(64)],
        [transforms.Resize(40), transforms.CenterCrop(64), transforms.Grayscale()],
    ],
)
def test_a_map_lands_where_the_spot_is_in_the_original(steps):
    prepare = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(0.4, 0.2)])
    picture = Image.new("RGB", (300, 200))
    picture.paste("white", (196, 56, 204, 64))
    seen = prepare(picture)[0].numpy()
    heat = over_picture(seen - seen.min(), seen_part(prepare, picture.size), picture.size)
    assert np.abs(np.array(np.unravel_index(heat.argmax(), heat.shape)) - (60, 200)).max() <= 4


@pytest.fixture(scope="module")
def groups():
    random, photographs = (
        np.random.default_rng(0),
        [data.astronaut(), data.coffee(), data.chelsea(), data.rocket()],
    )
    corners = random.integers(0, 180, (80, 2))
    crops = [
        Image.fromarray(photographs[i % 4][y : y + 112, x : x + 112]) for i, (y, x) in enumerate(corners)
    ]
    return crops[:40], crops[40:]


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("dark image", lambda p: ImageEnhance.Brightness(p).enhance(0.4)),
        ("black and white", lambda p: p.convert("L").convert("RGB")),
        ("green tint", lambda p: Image.blend(p, Image.new("RGB", p.size, "lime"), 0.35)),
        ("low contrast", lambda p: Image.blend(p, Image.new("RGB", p.size, "grey"), 0.6)),
    ],
)
def test_a_tone_is_named_by_what_was_done(groups, name, edit):
    assert looks.name_tone(looks.measures([*map(edit, groups[0])]), looks.measures(groups[1]))[0] == name


def test_a_frame_is_named_and_a_plain_group_has_none(groups):
    framed = [ImageOps.expand(picture, 12, "red") for picture in groups[0]]
    assert looks.name_frame(framed, groups[1]) == ("red border",) and looks.name_frame(*groups) == ()
