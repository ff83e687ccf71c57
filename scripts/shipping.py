"""What the scripts that make the package's captioners share."""

import argparse
import dataclasses
import io
import logging
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import h5py

import mtsm
from mtsm.runs.manifest import Manifest
from mtsm.settings.as_text import parse_changes
from mtsm.utils.files import atomic_path

_WEIGHTS = "model.weights.h5"


class Sources(NamedTuple):
    """The data sets, a folder for what a script makes of them, and each finished stage's model."""

    flickr8k: mtsm.Dataset
    coco: mtsm.Dataset
    folder: Path
    models: list[mtsm.RunFolder]


class Stage(NamedTuple):
    """A run, and how its data is made. It starts from the one before."""

    settings: mtsm.Settings
    data: Callable[[Sources, mtsm.Settings], mtsm.Dataset]
    share: float = 1.0  # How much of its change to the weights is kept.


def both_training_splits(sources: Sources, _: mtsm.Settings) -> mtsm.Dataset:
    """Flickr8k's validation split chooses the epoch, which leaves COCO's for a score."""
    flickr8k, coco = sources.flickr8k, sources.coco
    examples = *flickr8k.split("train"), *coco.split("train"), *flickr8k.split("val")
    return dataclasses.replace(flickr8k, examples=examples)


def blended(runs: Sequence[mtsm.RunFolder], share: float) -> mtsm.Captioner:
    """Return the last run's model, with only `share` of the change from the run before."""
    model = runs[-1].read_model().copy("float32")
    if share < 1:
        pairs = zip(runs[-2].read_model().get_weights(), model.get_weights(), strict=True)
        model.set_weights([before + share * (after - before) for before, after in pairs])
    return model


def publish(
    runs: Sequence[mtsm.RunFolder], out: mtsm.RunFolder, settings: mtsm.Settings, share: float
) -> mtsm.RunFolder:
    """Copy the model and the history, without the paths of the machine that trained it."""
    # Every machine has float32, and `--precision auto` picks a faster one where there is one.
    portable = dict.fromkeys(["features.precision", "train.precision"], "float32")
    styles = {"decode.learnt_styles": runs[0].read_settings().decode.learnt_styles}
    settings, model = settings.override(portable | styles), blended(runs, share)
    model.decoding = settings.decode
    out.write_model(model)
    out.write_history([record for run in runs for record in run.read_history()])
    out.save_manifest(Manifest(settings=settings))
    return out


def halve_weights(archive: Path) -> None:
    """Store a `.keras` file's weights in float16. Keras casts them back as it loads them."""
    with zipfile.ZipFile(archive) as source:
        members = {name: source.read(name) for name in source.namelist()}
    halved = io.BytesIO()
    with h5py.File(io.BytesIO(members[_WEIGHTS])) as full, h5py.File(halved, "w") as half:

        def copy(name: str, item: h5py.HLObject) -> None:
            if isinstance(item, h5py.Dataset):
                half[name] = item[()].astype("float16")
            else:
                half.require_group(name)

        full.visititems(copy)
    with atomic_path(archive) as scratch, zipfile.ZipFile(scratch, "w") as target:
        for name, data in (members | {_WEIGHTS: halved.getvalue()}).items():
            target.writestr(name, data)  # Deflated, each of Keras's seeks would inflate it again.


def train_and_ship(
    description: str,
    shipped: mtsm.Settings,
    stages: Sequence[Stage],
    *,
    run: str,
    name: str,
    in_16_bits: bool = False,
) -> None:
    """Parse the command line, train, and publish with the settings `shipped`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("flickr8k", type=Path)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--run", type=Path, default=Path("runs", run))
    shipping = f"Give mtsm/{name} to replace the package's own."
    parser.add_argument("--out", type=Path, default=Path("runs", f"{name}-to-ship"), help=shipping)
    parser.add_argument("--set", action="append", default=[], metavar="GROUP.KEY=VALUE")
    parser.add_argument("--stride", type=int, default=1, help="Train on every Nth image.")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mtsm").setLevel(logging.INFO)
    try:
        changes = parse_changes(options.set)
        whole = mtsm.load_dataset(options.flickr8k), mtsm.load_dataset(options.coco)
        flickr8k, coco = (
            dataclasses.replace(x, examples=x.examples[:: options.stride]) for x in whole
        )
        models: list[mtsm.RunFolder] = []
        sources = Sources(flickr8k, coco, Path(f"{options.run}-data"), models)
        for number, stage in enumerate(stages, 1):
            run_folder = mtsm.RunFolder(f"{options.run}-{number}" if models else options.run)
            start, settings = models[-1].path if models else None, stage.settings.override(changes)
            data = stage.data(sources, settings)
            mtsm.train(data, run_folder.path, settings, resume=True, from_run=start)
            is_last = number == len(stages)
            out = mtsm.RunFolder(options.out if is_last else f"{run_folder.path}-kept")
            kept = shipped.override(changes | {"decode.hints": settings.decode.hints})
            models.append(publish([*models[-1:], run_folder], out, kept, stage.share))
        if in_16_bits:
            halve_weights(out.model)
    except mtsm.MtsmError as error:
        raise SystemExit(f"Error: {error}") from None
    print(options.out)
