import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu

import mtsm
from mtsm.errors import DatasetError

RANDOM = np.random.default_rng(0)
WORDS = list("bcdefg")
REFERENCES = {
    index: [" ".join(RANDOM.choice(WORDS, RANDOM.integers(5, 12))) for _ in range(3)]
    for index in range(40)
}


def scored(noise, images=REFERENCES):
    """Each caption is the start of a reference, with some words replaced."""
    random = np.random.default_rng(1)
    captions = {
        key: " ".join(w if random.random() > noise else "z" for w in REFERENCES[key][0].split()[:6])
        for key in images
    }
    return mtsm.score(captions, REFERENCES, use_java=False)


def test_the_intervals_are_those_of_scoring_each_resample_anew():
    good, poor = scored(0.1), scored(0.4)
    found = mtsm.compare(good, poor, resamples=60, seed=3)
    for name, difference in found.items():
        assert difference.value == pytest.approx(good[name] - poor[name], abs=1e-6)

    def metrics(scores, images):
        captions = dict(enumerate([scores.captions[key]] for key in images))
        bleu, _ = Bleu(4).compute_score(dict(enumerate(map(REFERENCES.get, images))), captions, 0)
        return np.array([100 * bleu[3], np.mean([scores.per_image[i]["CIDEr"] for i in images])])

    random = np.random.default_rng(3)
    draws = [random.integers(40, size=40).tolist() for _ in range(60)]
    expected = np.percentile([metrics(good, d) - metrics(poor, d) for d in draws], [2.5, 97.5], 0)
    np.testing.assert_allclose([found["BLEU-4"][1:], found["CIDEr"][1:]], expected.T, atol=1e-6)
    assert found["CIDEr"].is_clear


def test_images_are_paired_by_id():
    found = mtsm.compare(scored(0), scored(0, reversed(REFERENCES)))
    assert {str(one).replace("-", "+") for one in found.values()} == {"+0.0 (+0.0 to +0.0)"}


def test_scores_of_other_images_are_refused():
    with pytest.raises(DatasetError, match="40 and 2 images, of which 2 are shared"):
        mtsm.compare(scored(0), scored(0, [0, 1]))
