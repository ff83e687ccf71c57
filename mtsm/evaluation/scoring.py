"""Caption a split and score it."""

import dataclasses
import functools
import logging
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from mtsm.datasets.dataset import Dataset, ImageId
from mtsm.errors import DatasetError, RunError
from mtsm.features.extraction import extract_features
from mtsm.features.store import FeatureStore
from mtsm.images.loading import image_exists
from mtsm.inference import matching
from mtsm.inference.captioner import ImageCaptioner
from mtsm.inference.loop import Extracted, caption_each
from mtsm.inference.reranking import Rerank
from mtsm.metrics.metric import Corpus, get_metric, metric_names
from mtsm.metrics.scoring import Scores, score_with, usable_metrics
from mtsm.metrics.tokenizer import tokenize as scoring_tokens
from mtsm.runtimes.local import LocalRuntime
from mtsm.runtimes.runtime import Runtime
from mtsm.settings.groups import TextSettings
from mtsm.text.normalization import tokenize
from mtsm.text.tokenizer import counts_words
from mtsm.utils.files import PathLike
from mtsm.utils.progress import progress_bar

_SPELLING_SAMPLE = 2000
_MAX_MISSPELT = 0.15  # Hyphens and apostrophes make it under a tenth in COCO and Flickr8k.

logger = logging.getLogger(__name__)


def evaluate(
    captioner: ImageCaptioner[Any],
    dataset: Dataset,
    features: FeatureStore | PathLike | None = None,
    *,
    progress: bool = True,
    check: bool = False,
    rerank: Rerank | None = None,
    spice: bool = False,
    **decoding: Any,
) -> Scores:
    """Caption every image of `dataset`, and return the `Scores` of those that have references.

    Args:
        captioner: An `ImageCaptioner` that has a Keras model, or that runs here in int8.
        dataset: The images, such as a test split.
        features: The store, to which missing regions are added first. By default, the one in the
            user's cache folder.
        progress: Show progress bars.
        check: Also report `match`, which needs the images and no references.
        rerank: Orders each image's beams or samples: `mtsm.match`, or a function like it.
        spice: Also compute SPICE, as in `mtsm.score`.
        **decoding: Changes to the model's `decode` settings.

    Example:

    ```python
    print(mtsm.evaluate(captioner, dataset.split("test"), beam_size=5)["CIDEr"])
    ```
    """
    captioner.caption_each([], rerank=rerank, **decoding)  # It refuses a wrong option at once.
    if not isinstance(runtime := captioner.runtime, LocalRuntime):
        raise RunError(f"{runtime.name} cannot be evaluated. Load the run that it was made from.")
    # An export's float32 features are not quite Keras's, whose store they would share.
    extractor = runtime.extractor if runtime.precision == "int8" else captioner.extractor
    tokenizer = runtime.vocabulary
    metrics = usable_metrics(use_java=True, spice=spice) if dataset.captions else []
    _warn_of_spelling(tokenizer.settings, dataset.captions)
    store = extract_features(dataset, extractor, features, progress=progress)
    captions = caption_dataset(
        runtime, dataset, store, progress=progress, rerank=rerank, **decoding
    )
    references = references_of(dataset)
    scored = {key: caption for key, caption in captions.items() if references[key]}
    if not scored:
        logger.warning("These images have no reference captions, so COCO's scores are null.")
        scores = Scores(dict.fromkeys(metric_names()), {}, captions)
        return _with_image_metrics(scores, dataset) if check else scores
    if len(scored) < len(captions):
        logger.warning("%d images have no references to score.", len(captions) - len(scored))
    characters = tokenizer.settings.characters
    scores = score_with(metrics, scored, references, None, characters, True, logger.warning)
    scores = dataclasses.replace(scores, captions=captions)
    return _with_image_metrics(scores, dataset) if check else scores


def _with_image_metrics(scores: Scores, dataset: Dataset) -> Scores:
    """Add the metrics that look at each captioned image."""
    images = dataset.filter(lambda one: one.image_id in scores.captions and image_exists(one.path))
    if not images:
        raise DatasetError(f"A check needs the image files, and {dataset.source} has none.")
    texts = [scores.captions[example.image_id] for example in images]
    references = [list(map(scoring_tokens, example.captions)) for example in images]
    corpus = Corpus(list(map(scoring_tokens, texts)), references, texts, images)
    overall, per_image = dict(scores.overall), dict(scores.per_image)
    for name in metric_names(needs_images=True):
        mean, each = get_metric(name).score(corpus)
        overall[name] = 100 * mean
        for example, value in zip(images, each, strict=True):
            per_image[example.image_id] = per_image.get(example.image_id, {}) | {name: 100 * value}
    return dataclasses.replace(scores, overall=overall, per_image=per_image)


def quick_scores(
    runtime: LocalRuntime,
    dataset: Dataset,
    store: FeatureStore,
    *,
    progress: bool,
    references: Mapping[ImageId, Sequence[str]] | None = None,
    characters: bool = False,
) -> Scores:
    """Caption and score without Java. A character-level model is always scored on characters."""
    captions = caption_dataset(runtime, dataset, store, progress=progress)
    characters |= runtime.vocabulary.settings.characters
    references = references_of(dataset) if references is None else references
    metrics = usable_metrics(use_java=False)
    return score_with(metrics, captions, references, None, characters, False, _note_once)


@functools.cache  # Validation would say it after every epoch.
def _note_once(message: str) -> None:
    logger.warning("%s", message)


def _warn_of_spelling(settings: TextSettings, references: list[str]) -> None:
    """Warn if many references would not match the vocabulary's own spelling of them."""
    if not counts_words(settings) or settings.verbatim or settings.characters:
        return
    sample = references[:: len(references) // _SPELLING_SAMPLE + 1]
    spellings = (" ".join(words) for words in tokenize(sample, settings))
    differing = [
        (reference, spelling)
        for reference, spelling in zip(sample, spellings, strict=True)
        if scoring_tokens(unicodedata.normalize("NFC", reference)) != scoring_tokens(spelling)
    ]
    if len(differing) > _MAX_MISSPELT * len(sample):
        logger.warning(
            "The model's vocabulary cannot spell %.0f%% of the references, which lowers its "
            "scores: for %.200r it would write %.200r. Train with --set text.verbatim=true.",
            *(100 * len(differing) / len(sample), *differing[0]),
        )


def caption_dataset(
    runtime: Runtime, dataset: Dataset, store: FeatureStore, *, progress: bool, **options: Any
) -> dict[ImageId, str]:
    """Return the caption of each image id whose regions are in the store."""
    keys = {one.image_id: (key, one.path) for one in dataset if (key := store.key_of(one))}
    embeddings = {}
    if runtime.decoding.changed(hints=options.get("hints"), prompt=options.get("prompt")).is_hinted:
        matcher = matching.default_matcher(store.settings.precision)
        embeddings = matcher.stored_embeddings(dataset.filter(store.key_of), progress)
    images = (Extracted(store[key], path, embeddings.get(path)) for key, path in keys.values())
    captions = {}
    with progress_bar(len(keys), "Captioning", "image", progress) as bar:
        for image, caption in zip(keys, caption_each(runtime, images, **options), strict=True):
            captions[image] = str(caption)
            bar.update()
    return captions


def references_of(dataset: Dataset) -> dict[ImageId, tuple[str, ...]]:
    """Return the captions of each image id, which must name one image."""
    references = {}
    for example in dataset:
        if example.image_id in references:
            raise DatasetError(
                f"{dataset.source} uses the image id {example.image_id!r} twice. "
                "Give each image of a split its own id."
            )
        references[example.image_id] = example.captions
    return references
