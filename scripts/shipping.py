"""What the scripts that make the package's captioners share."""

import argparse
import io
import logging
import zipfile
from collections.abc import Callable
from pathlib import Path

import h5py

import mtsm
from mtsm.settings.groups import parse_changes
from mtsm.utils.files import atomic_path

_WEIGHTS = "model.weights.h5"

Recipe = Callable[[mtsm.Dataset, mtsm.Dataset], mtsm.Dataset]


def publish(run: mtsm.RunFolder, out: mtsm.RunFolder) -> None:
    """Copy the model and the history, without the paths of the machine that trained it."""
    # Every machine has float32, and `--precision auto` picks a faster one where there is one.
    portable = dict.fromkeys(["features.precision", "train.precision"], "float32")
    settings, model = run.read_settings().override(portable), run.read_model().copy("float32")
    model.decoding = settings.decode
    out.write_model(model)
    out.write_history(run.read_history())
    out.write_manifest(settings.model_dump())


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
            target.writestr(name, data, zipfile.ZIP_DEFLATED)


def train_and_ship(
    description: str,
    settings: mtsm.Settings,
    choose: Recipe,
    *,
    run: str,
    name: str,
    in_16_bits: bool = False,
) -> None:
    """Parse the command line, train on what `choose` takes of Flickr8k and COCO, and publish."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("flickr8k", type=Path)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--run", type=Path, default=Path("runs", run))
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "mtsm" / name)
    parser.add_argument("--set", action="append", default=[], metavar="GROUP.KEY=VALUE")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mtsm").setLevel(logging.INFO)
    try:
        settings = settings.override(parse_changes(options.set))
        dataset = choose(mtsm.load_dataset(options.flickr8k), mtsm.load_dataset(options.coco))
        mtsm.train(dataset, options.run, settings, resume=True)
        publish(mtsm.RunFolder(options.run), out := mtsm.RunFolder(options.out))
        if in_16_bits:
            halve_weights(out.model)
    except mtsm.MtsmError as error:
        raise SystemExit(f"Error: {error}") from None
    print(options.out)
