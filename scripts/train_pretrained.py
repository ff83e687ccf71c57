"""Train the captioner that comes with the package, and write it there.

python scripts/train_pretrained.py flickr8k/ coco/

It is `mtsm-best` on both training splits. Flickr8k's validation split chooses the epoch, which
leaves COCO's for a score. Run it again to resume.
"""

import argparse
import dataclasses
import logging
from pathlib import Path

import mtsm
from mtsm.settings.groups import parse_changes


def joined(flickr8k: mtsm.Dataset, coco: mtsm.Dataset) -> mtsm.Dataset:
    examples = *flickr8k.split("train"), *coco.split("train"), *flickr8k.split("val")
    return dataclasses.replace(flickr8k, examples=examples)


def publish(run: mtsm.RunFolder, out: mtsm.RunFolder) -> None:
    """Copy the model and the history, without the paths of the machine that trained it."""
    # Every machine has float32, and `--precision auto` picks a faster one where there is one.
    settings = run.read_settings().override({"features.precision": "float32"})
    model = run.read_model()
    model.decoding = settings.decode
    out.write_model(model)
    out.write_history(run.read_history())
    out.write_manifest(settings.model_dump())


def main(options: argparse.Namespace) -> None:
    changes = parse_changes(options.set)
    settings = mtsm.get_preset("mtsm-best").override(changes)
    dataset = joined(mtsm.load_dataset(options.flickr8k), mtsm.load_dataset(options.coco))
    mtsm.train(dataset, options.run, settings, resume=True)
    publish(mtsm.RunFolder(options.run), mtsm.RunFolder(options.out))
    print(options.out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flickr8k", type=Path)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--run", type=Path, default=Path("runs", "flickr8k-and-coco"))
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "mtsm/pretrained")
    parser.add_argument("--set", action="append", default=[], metavar="GROUP.KEY=VALUE")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mtsm").setLevel(logging.INFO)
    try:
        main(parser.parse_args())
    except mtsm.MtsmError as error:
        raise SystemExit(f"Error: {error}") from None
