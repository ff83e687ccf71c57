import dataclasses
import shutil
from pathlib import Path

import mtsm
from mtsm.runs.card import write_card
from mtsm.runs.manifest import Manifest
from mtsm.runs.selection import kept_epoch


def test_a_trained_run_has_its_data_scores_and_settings(trained_run, colours_folder):
    run = mtsm.RunFolder(trained_run)
    card, kept = run.card.read_text(), kept_epoch(run.read_history(), run.read_settings())
    assert f"trained on {colours_folder.name}," in card
    assert str(colours_folder) not in card
    assert "| train | 18 | 35 |" in card
    assert f"| {kept['val_CIDEr']:.1f} |" in card
    assert "| model.width | 24 |" in card
    assert "Not known to mtsm" in card  # The tiny networks.


def test_it_names_the_licences_and_the_shipped_model_that_it_descends_from(tmp_path, colours):
    first, second = (mtsm.RunFolder(tmp_path / name) for name in ("first", "second"))
    for run, origin in (first, "general"), (second, str(first.path)):
        run.save_manifest(Manifest(settings=mtsm.get_preset("mtsm"), origin=origin))
    write_card(second, dataclasses.replace(colours, source=Path("<b>[a](b)|.csv")))
    card = second.card.read_text()
    assert card.count("| Apache 2.0 |") == 2
    assert "the run first" in card
    assert "non-commercial" in card
    assert r"&lt;b&gt;\[a\](b)\|.csv" in card


def test_a_card_is_rewritten_until_a_person_edits_it(trained_run, tmp_path):
    run = mtsm.RunFolder(shutil.copytree(trained_run, tmp_path / "run"))
    write_card(run)
    assert "saved from Python" in run.card.read_text()
    run.card.write_text(edited := run.card.read_text().replace("An image", "Our"))
    write_card(run)
    assert run.card.read_text() == edited
