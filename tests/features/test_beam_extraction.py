import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import mtsm
from mtsm.errors import SettingsError, StoreError
from mtsm.features import beam_extraction, filling


@pytest.fixture(scope="module")
def store(colours, extractor, tmp_path_factory):
    """Other tests may have filled the cache's store in other batches, which round differently."""
    return mtsm.extract_features(
        colours, extractor, tmp_path_factory.mktemp("store"), progress=False
    )


def assert_same_store(first, second):
    assert (first.settings, sorted(first)) == (second.settings, sorted(second))
    for key in first:
        np.testing.assert_equal(vars(first[key]), vars(second[key]))


@pytest.mark.slow
@pytest.mark.soak
def test_two_worker_processes_write_the_plain_store(colours_folder, tiny_changes, store, tmp_path):
    command = [sys.executable, "-m", "mtsm", "extract", colours_folder, "--out", "store"]
    command += [f"--set={name}={value}" for name, value in tiny_changes.items()]
    command += ["--runner", "DirectRunner", "--direct_num_workers", "2"]
    command += ["--direct_running_mode=multi_processing"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("store: 24 images")
    assert_same_store(mtsm.FeatureStore(tmp_path / "store"), store)
    assert len(list(tmp_path.glob("store/shards/*"))) == 2  # One from each.


def test_the_networks_load_once_and_a_bad_image_is_named(
    colours_folder, extractor, tmp_path, caplog, monkeypatch
):
    folder = shutil.copytree(colours_folder, tmp_path / "data")
    (folder / "images" / "01_green.png").write_text("not an image")
    monkeypatch.setattr(
        beam_extraction, "RegionExtractor", load := mock.Mock(return_value=extractor)
    )
    options = ["--direct_num_workers=2", "--direct_running_mode=multi_threading"]
    dataset = mtsm.load_dataset(folder)
    store = mtsm.extract_features(dataset, extractor, tmp_path / "store", beam_options=options)
    assert (len(store), load.call_count) == (23, 1)
    assert "No worker could read" in caplog.text
    assert "01_green.png" in caplog.text


def test_a_workers_error_is_a_message(colours, extractor, tmp_path, monkeypatch):
    monkeypatch.setattr(beam_extraction, "RegionExtractor", lambda settings: extractor)
    monkeypatch.setattr(filling.ShardWriter, "flush", mock.Mock(side_effect=OSError("no disk")))
    with pytest.raises(StoreError, match=r"pipeline failed.*no disk"):
        mtsm.extract_features(colours, extractor, tmp_path, beam_options=[])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--runner=Flunk", "Unexpected pipeline runner: Flunk"),
        ("--direct_num_workers=two", "cannot use these options"),
    ],
)
def test_a_wrong_option_is_refused_before_the_store_is_made(
    option, message, colours, extractor, tmp_path
):
    with pytest.raises(SettingsError, match=message):
        mtsm.extract_features(colours, extractor, tmp_path / "store", beam_options=[option])
    assert not (tmp_path / "store").exists()


def test_the_job_for_100_000_images_is_small(colours, extractor, tmp_path, monkeypatch):
    sizes = []

    def measure(pipeline, *_):
        (listed,) = tmp_path.glob("store/.writing-*/*")
        sizes.extend([pipeline.to_runner_api().ByteSize(), listed.read_text().count(".png")])
        return mock.Mock()

    monkeypatch.setattr(beam_extraction.beam.Pipeline, "run", measure)
    chunks = [{f"{chunk}-{i}": colours[i] for i in range(16)} for chunk in range(6250)]
    store = mtsm.FeatureStore(tmp_path / "store", extractor.settings)
    beam_extraction.run_pipeline(chunks, store, beam_extraction.parse_options([]))
    assert sizes[0] < 100_000 == sizes[1]
    assert not list(tmp_path.glob("store/.writing-*"))
