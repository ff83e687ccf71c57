"""Token merging, against a loop over groups of patches."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import mtsm
from mtsm.errors import SettingsError
from mtsm.features.store import default_store_path
from mtsm.layers.token_merging import Groups, merge_tokens
from mtsm.training.resuming import without_newer_settings
from mtsm.vision.backbones.smolvlm import SmolVlmTower
from tests.helpers import randomize


def merged_by_hand(patches, groups, count, seed):
    """A group lists its patches, with the one that it began as first."""
    priorities = np.random.RandomState(seed).permutation(len(patches))
    groups = sorted(groups, key=lambda group: -priorities[group[0]])
    sources, targets = groups[: len(groups) // 2], groups[len(groups) // 2 :]

    def variance(group):
        return np.square(patches[group] - patches[group].mean(axis=0)).sum()

    costs = np.array(
        [[variance(a + b) - variance(a) - variance(b) for b in targets] for a in sources]
    )
    order, merged = np.argsort(costs.min(axis=1)), len(groups) - count
    for index in order[:merged]:
        targets[costs[index].argmin()] = targets[costs[index].argmin()] + sources[index]
    return targets + [sources[index] for index in order[merged:]]


def test_each_patch_gets_the_mean_of_the_group_that_loses_the_least_variance():
    images = np.random.default_rng(0).normal(size=(3, 25, 6)).astype("float32")
    tokens, groups = tf.constant(images), Groups.unmerged(3, 25)
    for seed, count in enumerate([19, 10]):
        tokens, groups = merge_tokens(tokens, groups, count, seed)
    for patches, found, sizes in zip(images, groups.unmerge(tokens), groups.sizes, strict=True):
        expected = [[index] for index in range(25)]
        for seed, count in enumerate([19, 10]):
            expected = merged_by_hand(patches, expected, count, seed)
        assert sorted(sizes.numpy()) == sorted(map(len, expected))
        for group in expected:
            means = np.tile(patches[group].mean(axis=0), (len(group), 1))
            np.testing.assert_allclose(found.numpy()[group], means, atol=1e-5)


@pytest.mark.parametrize("wrap", [lambda tower: tower, tf.function], ids=["eager", "graph"])
def test_merging_tokens_that_are_the_same_changes_nothing(wrap):
    tower = randomize(SmolVlmTower(6, 12, 3, 3, 8, image_size=32, patch_size=4, shuffle=2))
    tower.positions.assign(np.zeros(tower.positions.shape))
    random = np.random.default_rng(0)
    colours = random.normal(size=(3, 3))[random.choice(3, (2, 8, 8), p=[0.6, 0.2, 0.2])]
    pixels = colours.repeat(4, 1).repeat(4, 2).astype("float32")
    expected = tower(pixels)
    tower.use_token_merging({0: 48, 1: 40})
    np.testing.assert_allclose(wrap(tower)(pixels), expected, atol=2e-3)
    noise = random.normal(size=pixels.shape).astype("float32")
    merged = tower(noise)
    tower.use_token_merging({})
    assert np.abs(merged - tower(noise)).max() > 0.01


def test_a_schedule_has_one_spelling_and_a_store_of_its_own(lm_settings):
    def features(schedule):
        return lm_settings.override({"features.token_merging": schedule}).features

    assert features("1:10, 0:12") == features("0:12,1:10")
    assert len({default_store_path(features(x)) for x in ("0:12", "0:13", "none")}) == 3
    with pytest.raises(SettingsError, match="BLOCK:TOKENS"):
        features("half")
    for schedule in "0:7", "0:16", "2:12":
        with pytest.raises(SettingsError, match=f"cannot have {schedule}"):
            mtsm.RegionExtractor(features(schedule)).build()


def test_a_run_from_before_merging_resumes_without_it(tmp_path):
    run = mtsm.RunFolder(shutil.copytree(mtsm.RunFolder.find("general").path, tmp_path / "run"))
    preset, other = mtsm.get_preset("mtsm-lm"), {"features.token_merging": "0:999"}
    assert without_newer_settings(preset.override(other), run).features.token_merging == "0:999"
    manifest = json.loads(run.manifest.read_text())
    for name in "token_merging", "resize":
        manifest["settings"]["features"].pop(name, None)
    run.manifest.write_text(json.dumps(manifest))
    features = without_newer_settings(preset, run).features
    assert (features.token_merging, features.resize) == (None, "bicubic")
