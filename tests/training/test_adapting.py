import pytest

import mtsm
from mtsm.runs.manifest import Manifest
from mtsm.training.adapting import adapt
from tests.helpers import dataset_of

SMALL = mtsm.get_preset("mtsm-small")
KNOWN = mtsm.Vocabulary(["cat"])


def run_on(dataset, folder, chosen=()):
    settings, adapted = adapt(SMALL, dataset, chosen)
    run = mtsm.RunFolder(folder)
    run.save_manifest(
        Manifest(settings=settings, data={"dataset": dataset.source}, adapted=adapted)
    )
    return run


def test_the_same_data_keeps_what_the_run_began_with(tmp_path):
    few, moved = (dataset_of(["a dog"] * 24, source=name) for name in ("here", "there"))
    for chosen in (), None:
        run = run_on(few, tmp_path, chosen)
        assert (run.read_settings() == SMALL) == (chosen is None)
        for settings in SMALL, run.read_settings():
            assert adapt(settings, few, (), run)[0] == run.read_settings()
            assert adapt(settings, moved, (), run, is_begun=True)[0] == run.read_settings()


@pytest.mark.parametrize("source", ["captions.csv", "other.csv"])
def test_what_suited_few_images_is_undone_for_many(tmp_path, source):
    run = run_on(dataset_of(["a dog"] * 24, held_out=3), tmp_path)
    many = dataset_of(["a dog"] * 1200, source=source)
    assert adapt(run.read_settings(), many, (), run, known=KNOWN) == (SMALL, {})
    assert (
        adapt(run.read_settings(), many, ["train.keep"], run, known=KNOWN)[0].train.keep == "last"
    )


def test_a_vocabulary_that_is_handed_on_keeps_its_kind_of_token(tmp_path, caplog):
    chinese, english = dataset_of(["一只狗在跑"], source="zh"), dataset_of(["a dog"])
    assert adapt(SMALL, english, (), run_on(chinese, tmp_path), known=KNOWN)[0].text.characters
    assert not adapt(SMALL, chinese, (), run_on(english, tmp_path), known=KNOWN)[0].text.characters
    assert "a sentence with no spaces is one word" in caplog.text


def test_another_file_in_the_folder_is_not_the_runs_data(tmp_path):
    run = mtsm.RunFolder(tmp_path / "run")
    data = {"dataset": tmp_path, "caption_files": [tmp_path / "a.csv"]}
    run.save_manifest(Manifest(settings=SMALL, data=data))
    assert [run.was_trained_on(tmp_path / name) for name in ("", "a.csv", "b.csv")] == [1, 1, 0]
