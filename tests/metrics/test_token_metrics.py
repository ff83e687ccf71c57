import collections

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from mtsm.datasets.formats.results import read_reference_records, read_results
from mtsm.metrics.references import References
from mtsm.metrics.token_metrics import bleu_4, cider_d, rouge_l
from mtsm.metrics.tokenizer import tokenize


def coco_scores(captions, references):
    """pycocoevalcap's scores of one caption an image, with the token ids for words."""

    def text(tokens):
        return " ".join(map(str, tokens))

    truths = {image: list(map(text, own)) for image, own in enumerate(references)}
    guesses = {image: [text(caption)] for image, caption in enumerate(captions)}
    return {
        "CIDEr": Cider().compute_score(truths, guesses)[1],
        "BLEU-4": Bleu(4).compute_score(truths, guesses, verbose=0)[1][3],
        "ROUGE-L": Rouge().compute_score(truths, guesses)[1],
    }


def assert_equal_scores(captions, references, order):
    """Score the images in `order`, which may leave some out and repeat others."""
    expected, prepared = coco_scores(captions, references), References(references)
    padded = np.zeros((len(captions), max(map(len, captions)) + 1), "int32")
    for row, caption in zip(padded, captions, strict=True):
        row[: len(caption)] = caption
    for name, metric in {"CIDEr": cider_d, "BLEU-4": bleu_4, "ROUGE-L": rouge_l}.items():
        ours = metric(prepared, padded[order], order)
        np.testing.assert_allclose(ours, np.array(expected[name])[order], atol=1e-9, rtol=0)


# Few words, so that long n-grams match and repeat; and ids that would overflow a packed key.
TOKENS = st.sampled_from([2, 4, 4, 5, 5, 6, 70_000, 2**31 - 1])
IMAGES = st.tuples(
    st.lists(TOKENS | st.just(3), max_size=12),
    st.lists(st.lists(TOKENS, min_size=1, max_size=12), min_size=1, max_size=4),
)


@settings(max_examples=200)
@given(images=st.lists(IMAGES, min_size=1, max_size=6), data=st.data())
def test_each_equals_pycocoevalcap(images, data):
    order = data.draw(st.lists(st.integers(0, len(images) - 1), min_size=1, max_size=8))
    assert_equal_scores(*zip(*images, strict=True), np.array(order))


@pytest.mark.slow
def test_each_equals_pycocoevalcap_on_a_published_models_captions(sample_data):
    folder, ids = sample_data / "scoring", collections.defaultdict(lambda: len(ids) + 4)

    def encode(text):
        return [*(ids[word] for word in tokenize(text).split()), 2]

    results = read_results(folder / "karpathy_test_predictions.json")
    truths = read_reference_records(folder / "karpathy_test_references.json")
    references = [list(map(encode, truths[image].captions)) for image in results]
    assert_equal_scores(list(map(encode, results.values())), references, np.arange(5000))
