"""`train.backbone_layers`, on a tiny SigLIP and a tiny DINOv2."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import mtsm
from mtsm.errors import SettingsError, StoreError
from mtsm.training.fine_tuning import copy_weights
from tests.exporting import checks
from tests.helpers import interrupted, last_checkpoint, noise_image, randomize

IMAGES = [noise_image(seed) for seed in range(2)]


@pytest.fixture(scope="module")
def frozen(siglip_changes):
    changes = siglip_changes | {"train.epochs": 1, "scst.epochs": 0}
    return mtsm.get_preset("mtsm-siglip").override(changes)


def tuned_model(settings, vocabulary, rate_factor=0.1):
    tuning = {"features": settings.features.model_dump(), "rate_factor": rate_factor}
    return mtsm.TunedCaptioner(vocabulary, settings.model, settings.decode, **tuning)


@pytest.mark.parametrize("backbone", ["siglip", "dinov2"])
def test_it_is_the_plain_model_on_a_backbone_with_the_changed_weights(
    backbone, frozen, tiny_dinov2, vocabulary
):
    if backbone == "dinov2":
        changes = {"features.backbone": tiny_dinov2, "features.image_size": 32}
        frozen = frozen.override(changes | {"model.feature_width": 32})
    settings = frozen.override({"train.backbone_layers": 1})
    plain, tuned = (
        randomize(mtsm.Captioner(vocabulary, frozen.model)),
        tuned_model(settings, vocabulary),
    )
    copy_weights(plain, tuned)
    randomize(tuned.top_blocks)
    whole, lower = (mtsm.RegionExtractor(one.features) for one in (frozen, settings))
    whole.build()
    for weight, change in zip(
        whole.backbone.trainable_block_weights(1), tuned.top_blocks.weights, strict=True
    ):
        weight.assign_add(0.1 * change)

    def inputs(extractor):
        regions = extractor(np.stack(IMAGES))
        mask, token_ids = np.ones(regions["labels"].shape, bool), np.int32([[[1, 4, 5]]] * 2)
        return {"features": regions["features"], "boxes": regions["boxes"]} | {
            "region_mask": mask,
            "token_ids": token_ids,
        }

    np.testing.assert_allclose(tuned(inputs(lower)), plain(inputs(whole)), atol=1e-4)
    attention = np.asarray(tuned.attention_weights(inputs(lower)))
    assert attention.shape[-1] == lower.num_slots == 16 + (backbone == "dinov2")
    np.testing.assert_allclose(attention.sum(-1), 1, atol=1e-5)


@pytest.mark.slow
def test_the_blocks_learn_at_their_own_rate(frozen, vocabulary, colours):
    settings = frozen.override({"train.backbone_layers": 1})
    store = mtsm.extract_features(colours, mtsm.RegionExtractor(settings.features))
    model = tuned_model(settings, vocabulary, rate_factor=0.1)
    model.compile(keras.optimizers.Adam(0.01, epsilon=1e-12))
    model.fit(mtsm.make_batches(colours, store, vocabulary, 24), verbose=0)
    # Adam's first step moves each weight by the rate.
    assert [0.1 * np.abs(one).max() for one in model.top_blocks.get_weights()] == pytest.approx(
        [0.001] * 10, rel=0.01
    )
    slower = tuned_model(settings, vocabulary, rate_factor=0.05)
    copy_weights(model, slower)
    np.testing.assert_allclose(slower.top_blocks.weights[0], 2 * model.top_blocks.weights[0])
    with pytest.raises(StoreError, match="trained_layers is 1 there and 0 here"):
        mtsm.extract_features(colours, mtsm.RegionExtractor(frozen.features), store.path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features.imported": "bottom-up"}, "no backbone to train"),
        ({"features.boxes": True}, "DETR's boxes"),
        ({"train.backbone_layers": 3}, "has only 2 blocks"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(changes, message, frozen, colours, tmp_path):
    with pytest.raises(SettingsError, match=message):
        mtsm.train(
            colours, tmp_path / "run", frozen.override({"train.backbone_layers": 1} | changes)
        )
    assert not (tmp_path / "run").exists()


def test_a_backbone_that_cannot_be_cut_is_refused(tiny_settings, colours, tmp_path):
    changes = {"features.boxes": False, "train.backbone_layers": 1}
    with pytest.raises(SettingsError, match="cannot be cut"):
        mtsm.train(colours, tmp_path, tiny_settings.override(changes))


@pytest.mark.soak
def test_it_starts_from_a_frozen_run_resumes_and_exports(frozen, colours, tmp_path):
    mtsm.train(colours, tmp_path / "frozen", frozen)
    settings = frozen.override({"train.backbone_layers": 2, "scst.epochs": 1})
    options = {"from_run": tmp_path / "frozen", "resume": True}
    with interrupted(3):
        mtsm.train(colours, tmp_path / "run", settings, **options)
    mtsm.train(colours, tmp_path / "run", settings, **options)
    mtsm.train(colours, tmp_path / "whole", settings.override({"scst.epochs": 0}), **options)
    resumed, whole = (last_checkpoint(tmp_path / x / "checkpoints") for x in ("run", "whole"))
    np.testing.assert_equal(resumed, whole)

    captioner = mtsm.load(tmp_path / "run")
    assert all(np.abs(change).max() > 0 for change in captioner.model.top_blocks.get_weights())
    before = mtsm.load(tmp_path / "whole").model
    np.testing.assert_equal(
        captioner.model.top_blocks.get_weights(), before.top_blocks.get_weights()
    )
    assert not np.array_equal(captioner.model.decoder.weights[0], before.decoder.weights[0])
    assert captioner.model.top_blocks.trainable
    assert captioner.caption(IMAGES, attention=True)[0].picture().size
    folder = mtsm.export(captioner, tmp_path / "models")
    checks.assert_a_mixed_batch_gets_the_models_answers(tf.saved_model.load(str(folder)), captioner)
    with pytest.raises(SettingsError, match="trained_layers is 2 there and 0 here"):
        mtsm.train(colours, tmp_path / "again", frozen, from_run=tmp_path / "run")


@pytest.mark.slow
def test_the_self_critical_trainer_leaves_the_blocks_alone(frozen, vocabulary, colours):
    settings = frozen.override({"train.backbone_layers": 1})
    store = mtsm.extract_features(colours, mtsm.RegionExtractor(settings.features))
    model = tuned_model(settings, vocabulary)
    before = [part.get_weights() for part in (model.top_blocks, model.decoder)]
    trainer = mtsm.SelfCriticalTrainer(model, colours, store, reward=lambda ids, _: ids.sum(1))
    trainer.train_step([0, 1], [1, 2])
    np.testing.assert_equal(model.top_blocks.get_weights(), before[0])
    assert not np.array_equal(model.decoder.get_weights()[0], before[1][0])
    assert model.top_blocks.trainable
