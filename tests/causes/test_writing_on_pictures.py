"""Zero-shot CLIP reads what is written on a picture. Downloads the default CLIP on first use."""

import numpy as np
from PIL import ImageDraw, ImageFont

import conxp
from conxp.jobs import demo


def test_a_label_that_misleads_clip_is_called_text_and_not_by_a_word_spelt_alike(tmp_path):
    (pictures, labels), random = demo.pictures("train"), np.random.default_rng(0)
    rows = np.flatnonzero(labels != demo.CLASSES.index(demo.STARRED))[:66]
    for place, row in enumerate(rows):
        picture, top = pictures[row].resize((224, 224)), int(random.choice([12, 172]))
        if place % 2:
            ImageDraw.Draw(picture).rectangle((30, top, 194, top + 40), "white")
            font = ImageFont.load_default(34)
            ImageDraw.Draw(picture).text((112, top + 20), "astronaut", "black", font, anchor="mm")
        (folder := tmp_path / demo.CLASSES[labels[row]]).mkdir(exist_ok=True)
        picture.save(folder / f"{row}.png")
    first = conxp.explain_model(None, tmp_path, behaviors={}).causes[0]
    assert (first.words[0], first.toward) == ("text naming the class", "astronaut")
