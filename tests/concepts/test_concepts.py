import numpy as np
import pytest

from conxp import ConxpError
from conxp.concepts import words as concepts
from conxp.concepts.ordering import NEARLY_SPANNED, familiarity, forward_selection
from conxp.concepts.words import Concepts, caption_means, centered, concept_vectors, near_classes
from conxp.models.clip import DEFAULT_CLIP, Clip, load_clip

UNLOADED = Clip(DEFAULT_CLIP, "", "", "", 100.0)


def test_the_pool_needs_no_model_and_is_centred(monkeypatch):
    monkeypatch.setattr(Clip, "encode_words", lambda *_: pytest.fail("rebuild the shipped vectors"))
    pool, means = concept_vectors(UNLOADED), caption_means(UNLOADED, concepts.pool_words())
    assert len(pool) >= 1500
    fur = means[pool.words.index("fur")] - means.mean(0)
    np.testing.assert_allclose(concept_vectors(UNLOADED, ["Fur"]).vectors[0], fur / np.linalg.norm(fur))


def test_the_shipped_vectors_are_the_default_clips():
    words = concepts.pool_words()[::300]
    fresh = load_clip().encode_words(words, concepts.read_templates())
    np.testing.assert_allclose(caption_means(UNLOADED, words), fresh, atol=3e-4)


def test_other_names_for_a_class_are_near_it():
    words = ["car", "trucks", "dump truck", "taxi", "wheels", "cattle"]
    vectors = concept_vectors(UNLOADED, [word.replace("trucks", "sky") for word in words]).vectors
    classes = Concepts(
        ("automobile", "truck", "cat"), concept_vectors(UNLOADED, ["car", "truck", "cat"]).vectors
    )
    near = near_classes(Concepts(tuple(words), vectors), classes)
    assert np.argwhere(near).tolist() == [[0, 0], [1, 1], [2, 1]]


def test_words_and_templates_that_make_no_sense():
    with pytest.raises(ConxpError, match="'blank'"):
        centered(["fur", "blank"], np.eye(2), np.array([0.0, 1.0]))
    with pytest.raises(ConxpError, match="where the word goes"):
        concepts.read_templates(["a photo"])
    with pytest.raises(ConxpError, match="limit"):
        concepts.read_words(map(str, range(concepts.MAX_WORDS + 1)))


@pytest.mark.parametrize("seed", range(5))
def test_forward_selection_equals_projecting_afresh_at_each_step(seed):
    random = np.random.default_rng(seed)
    points, vectors = random.normal(size=(200, 12)) * random.random(12), random.normal(size=(40, 12))
    vectors[1], weights = 3 * vectors[0], random.random(40) * (random.random(40) > 0.2)
    units, chosen = concepts.unit(vectors), []
    while True:
        parts = units - units @ np.linalg.pinv(units[chosen]) @ units[chosen] if chosen else units
        new, whole = (points @ parts.T).var(0), (points @ units.T).var(0)
        gains = weights * new * np.minimum(new / whole, 1) ** 0.5
        gains[np.linalg.norm(parts, axis=1) <= NEARLY_SPANNED] = 0
        if not gains.any():
            break
        chosen.append(int(gains.argmax()))
    assert forward_selection(vectors, np.cov(points.T, bias=True), 40, weights).tolist() == chosen


def test_words_that_images_are_close_to_weigh_more():
    weights = familiarity(np.eye(4)[[0] * 15 + [1] * 3], np.eye(4), np.zeros(4))
    assert weights[0] > weights[1] > weights[2] == weights[3] > 0
