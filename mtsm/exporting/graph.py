"""The SavedModel's signatures, traced from the layers that training and `mtsm caption` use."""

import functools
from typing import Any

import tensorflow as tf

from mtsm.exporting.hints import hinted_prompts
from mtsm.exporting.images.reading import explain
from mtsm.exporting.regions import Outputs, extract_regions
from mtsm.inference.captioner import ImageCaptioner
from mtsm.models.generation import GenerativeModel
from mtsm.runtimes.tf_serving.protocol import CAPTIONS, FROM_FEATURES, WITH_PROMPTS, WITH_REGIONS
from mtsm.text.sentences import NO_SENTENCE, WHOLE_SENTENCES
from mtsm.vision.region_extractor import RegionExtractor

_IMAGE_BYTES = tf.TensorSpec((None,), tf.string, "image_bytes")
_PROMPT_SPECS = (
    tf.TensorSpec((None, None), tf.int32, "prompt_ids"),
    tf.TensorSpec((None, None), tf.bool, "prompt_mask"),
)


def trace_signatures(
    captioner: ImageCaptioner[Any], image_tower: RegionExtractor | None = None
) -> dict[str, Any]:
    """Return each signature's concrete function. They share one copy of each network's graph.

    With the embedder's `image_tower`, each image's prompt has its hints.
    """
    model, extractor = captioner.model, captioner.extractor

    def from_features(features: tf.Tensor, boxes: tf.Tensor, num_regions: tf.Tensor) -> Outputs:
        with tf.control_dependencies([_check_regions(features, boxes, num_regions)]):
            features, boxes, num_regions = map(tf.identity, (features, boxes, num_regions))
        is_narrow = _was_padded(features, num_regions)
        outputs = search(features, boxes, tf.where(is_narrow, 0, num_regions), *own_prompt)
        with tf.device("/CPU:0"):
            errors = tf.where(
                is_narrow, f"The features are under {model.feature_width} wide.", outputs["error"]
            )
        return {name: outputs[name] for name in ("caption", "score")} | {"error": errors}

    region_specs = (
        tf.TensorSpec((None, None, model.feature_width), name="features"),
        tf.TensorSpec((None, None, 4), name="boxes"),
        tf.TensorSpec((None,), tf.int32, "num_regions"),
    )
    prompt = model.prompt_inputs(model.decoding)
    own_prompt = [tf.constant(prompt[x.name]) for x in _PROMPT_SPECS if "prompt_mask" in prompt]
    prompt_specs = _PROMPT_SPECS if own_prompt else ()
    search = _trace(functools.partial(_caption, model), *region_specs, *prompt_specs)
    traced_from_features = _trace(from_features, *region_specs)
    if extractor.settings.imported:
        return {FROM_FEATURES: traced_from_features}
    extractor.build(None)

    def from_images(image_bytes: tf.Tensor, *prompt: tf.Tensor) -> Outputs:
        regions = extract_regions(extractor, image_bytes)
        boxes, counts = regions["boxes"], regions["num_regions"]
        max_regions = tf.reduce_max(tf.pad(counts, [[0, 1]]))
        # Rounded as the store rounds them, and as `pad_regions` does.
        features = tf.cast(tf.cast(regions["features"][:, :max_regions], tf.float16), tf.float32)
        outputs = search(features, boxes[:, :max_regions], counts, *prompt)
        with tf.device("/CPU:0"):
            errors = tf.strings.join([explain(regions["outcome"]), outputs["error"]])
        return outputs | {
            "error": errors,
            "boxes": boxes,
            "labels": _label_names(extractor, regions["labels"], counts),
            "probabilities": regions["probabilities"],
            "num_regions": counts,
        }

    traced_from_images = _trace(from_images, _IMAGE_BYTES, *prompt_specs)

    def with_regions(image_bytes: tf.Tensor) -> Outputs:
        if image_tower is None:
            return traced_from_images(image_bytes, *own_prompt)
        prompts = hinted_prompts(image_tower, model.vocabulary, image_bytes)
        return traced_from_images(image_bytes, *prompts)

    traced_with_regions = _trace(with_regions, _IMAGE_BYTES)

    def captions(image_bytes: tf.Tensor) -> Outputs:
        return _brief(traced_with_regions(image_bytes))

    def with_prompts(image_bytes: tf.Tensor, prompt_ids: tf.Tensor, lengths: tf.Tensor) -> Outputs:
        # Lengths, because a server that joins requests would pad a mask with its first value.
        mask = tf.sequence_mask(lengths, tf.shape(prompt_ids)[1])
        return _brief(traced_from_images(image_bytes, prompt_ids, mask))

    signatures = {
        CAPTIONS: _trace(captions, _IMAGE_BYTES),
        WITH_REGIONS: traced_with_regions,
        FROM_FEATURES: traced_from_features,
    }
    if own_prompt:
        lengths = tf.TensorSpec((None,), tf.int32, "prompt_length")
        signatures[WITH_PROMPTS] = _trace(with_prompts, _IMAGE_BYTES, _PROMPT_SPECS[0], lengths)
    return signatures


def _brief(outputs: Outputs) -> Outputs:
    return {name: outputs[name] for name in ("caption", "score", "error")}


def _trace(function: Any, *specs: tf.TensorSpec) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _check_regions(features: tf.Tensor, boxes: tf.Tensor, num_regions: tf.Tensor) -> Any:
    """Refuse other shapes than the signature's, which TF Serving does not hold a request to."""
    width, (images, regions) = features.shape[-1], tf.unstack(tf.shape(features, tf.int64)[:2])
    # Sizes, because TensorFlow would take a last axis from the signature, and drop the check.
    sizes = [tf.size(tensor, tf.int64) for tensor in (features, boxes, num_regions)]
    fits = tf.reduce_all(
        tf.stack(sizes) == [images * regions * width, images * regions * 4, images]
    )
    message = (
        f"from_features takes features (images, regions, {width}), boxes (images, regions, 4) and "
        "num_regions (images). The request has other shapes."
    )
    with tf.device("/CPU:0"):
        return tf.raw_ops.Assert(condition=fits, data=[message])


def _was_padded(features: tf.Tensor, num_regions: tf.Tensor) -> tf.Tensor:
    """Find the rows that a server has widened to batch them: their last columns hold one value."""
    is_padding = ~tf.sequence_mask(num_regions, tf.shape(features)[1])[..., None]
    is_same = (features == features[:, :1, -1:]) | is_padding
    last = is_same[..., -max(features.shape[-1] // 16, 4) :]
    return tf.reduce_all(last, axis=[1, 2]) & ~tf.reduce_all(is_same, axis=[1, 2])


def _caption(
    model: GenerativeModel,
    features: tf.Tensor,
    boxes: tf.Tensor,
    num_regions: tf.Tensor,
    *prompt: tf.Tensor,
) -> Outputs:
    """Caption the images that have regions. The others get an empty caption and a score of 0."""
    rows, images = tf.where(num_regions > 0), tf.size(num_regions, tf.int64)
    shape = tf.size(num_regions), model.decoding.max_length + 1
    padding = tf.fill(shape, model.vocabulary.special_ids.pad)

    def search() -> tuple[tf.Tensor, tf.Tensor]:
        mask = tf.range(tf.shape(features)[1]) < num_regions[:, None]
        inputs = {"features": features, "boxes": boxes, "region_mask": mask}
        for spec, x in zip(_PROMPT_SPECS, prompt, strict=False):  # It may be one row for all.
            inputs[spec.name] = tf.broadcast_to(x, (tf.size(num_regions), tf.shape(x)[1]))
        token_ids, scores = model.generate({k: tf.gather(v, rows[:, 0]) for k, v in inputs.items()})
        return (
            tf.tensor_scatter_nd_update(padding, rows, token_ids[:, 0]),
            tf.scatter_nd(rows, scores[:, 0], [images]),
        )

    def no_captions() -> tuple[tf.Tensor, tf.Tensor]:
        return padding, tf.zeros([images])

    token_ids, scores = tf.cond((tf.size(rows) > 0) & (tf.size(features) > 0), search, no_captions)
    with tf.device("/CPU:0"):
        text = model.vocabulary.to_text_in_graph(token_ids)
        is_cut = token_ids[:, -1] == model.vocabulary.special_ids.end
        errors = tf.fill(tf.shape(text), "")
        if model.decoding.whole_sentences:
            has_one = tf.strings.regex_full_match(text, WHOLE_SENTENCES)
            shortened = tf.strings.regex_replace(text, WHOLE_SENTENCES, r"\1\2")
            text = tf.where(is_cut, tf.where(has_one, shortened, ""), text)
            errors = tf.where((text == "") & (num_regions > 0), NO_SENTENCE, errors)
    outputs = {"caption": text, "score": scores, "truncated": is_cut, "error": errors}
    return {name: tf.ensure_shape(output, (None,)) for name, output in outputs.items()}


def _label_names(extractor: RegionExtractor, labels: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    ids = extractor.label_ids
    with tf.device("/CPU:0"):
        is_real = tf.range(extractor.num_slots) < counts[:, None]
        names = ["", *map(extractor.label_name, ids)]
        return tf.gather(names, tf.where(is_real, labels - ids.start + 1, 0))
