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
from mtsm.settings.groups import parse_changes
from mtsm.utils.files import atomic_path

_WEIGHTS = "model.weights.h5"

Relabel = Callable[[mtsm.Dataset, int, mtsm.RunFolder, mtsm.Settings, Path], mtsm.Dataset]


class Stage(NamedTuple):
    """A run, and what it takes of Flickr8k and COCO. It starts from the one before.

    Attributes:
        relabel: Captions every Nth image anew, given the run before, its settings and a folder.
    """

    settings: mtsm.Settings
    choose: Callable[[mtsm.Dataset, mtsm.Dataset], mtsm.Dataset]
    relabel: Relabel | None = None


def publish(runs: Sequence[mtsm.RunFolder], out: mtsm.RunFolder, settings: mtsm.Settings) -> None:
    """Copy the last model and the history, without the paths of the machine that trained it."""
    # Every machine has float32, and `--precision auto` picks a faster one where there is one.
    portable = dict.fromkeys(["features.precision", "train.precision"], "float32")
    styles = {"decode.learnt_styles": runs[-1].read_settings().decode.learnt_styles}
    settings, model = settings.override(portable | styles), runs[-1].read_model().copy("float32")
    model.decoding = settings.decode
    out.write_model(model)
    out.write_history([record for run in runs for record in run.read_history()])
    out.save_manifest(Manifest(settings=settings))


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
    description: str, stages: Sequence[Stage], *, run: str, name: str, in_16_bits: bool = False
) -> None:
    """Parse the command line, train, and publish with the first stage's settings."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("flickr8k", type=Path)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--run", type=Path, default=Path("runs", run))
    shipping = f"Give mtsm/{name} to replace the package's own."
    parser.add_argument("--out", type=Path, default=Path("runs", f"{name}-to-ship"), help=shipping)
    parser.add_argument("--set", action="append", default=[], metavar="GROUP.KEY=VALUE")
    parser.add_argument("--start", metavar="RUN", help="Run the last stage alone, from this run.")
    parser.add_argument("--stride", type=int, default=1, help="Train on every Nth image.")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mtsm").setLevel(logging.INFO)
    try:
        changes, runs = parse_changes(options.set), list[mtsm.RunFolder]()
        sources = mtsm.load_dataset(options.flickr8k), mtsm.load_dataset(options.coco)
        runs += [mtsm.RunFolder.find(options.start)] if options.start else []
        for number, stage in list(enumerate(stages, 1))[-1 if options.start else 0 :]:
            folder = f"{options.run}-{number}" if runs else options.run
            start = runs[-1].path if runs else None
            dataset, settings = stage.choose(*sources), stage.settings.override(changes)
            if stage.relabel:
                own = Path(f"{folder}-data")
                dataset = stage.relabel(dataset, options.stride, runs[-1], settings, own)
            else:
                dataset = dataclasses.replace(dataset, examples=dataset.examples[:: options.stride])
            mtsm.train(dataset, folder, settings, resume=True, from_run=start)
            runs.append(mtsm.RunFolder(folder))
        publish(runs, out := mtsm.RunFolder(options.out), stages[0].settings.override(changes))
        if in_16_bits:
            halve_weights(out.model)
    except mtsm.MtsmError as error:
        raise SystemExit(f"Error: {error}") from None
    print(options.out)
