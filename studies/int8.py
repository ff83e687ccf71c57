"""What int8 costs some runs in CIDEr on the validation split, paired by image.

python studies/int8.py flickr8k/ pretrained runs/fast [--every 5]

Features are kept in the cache, so it can be resumed.
"""

import argparse
from pathlib import Path

import mtsm


def main(source: Path, runs: list[str], every: int) -> None:
    dataset = mtsm.load_dataset(source).split("val")
    names = {example.name for example in dataset.examples[::every]}
    dataset = dataset.filter(lambda example: example.name in names)
    print("| Run | Images | float32 | int8 | Difference, with its 95% interval | Same caption |")
    print("|---|---|---|---|---|---|")
    for run in runs:
        full, int8 = (
            mtsm.evaluate(mtsm.load(run, precision=x), dataset) for x in ("float32", "int8")
        )
        same = len(full.captions.items() & int8.captions.items()) / len(full.captions)
        scores = f"{full['CIDEr']:.1f} | {int8['CIDEr']:.1f} | {mtsm.compare(int8, full)['CIDEr']}"
        print(f"| {run} | {len(dataset):,} | {scores} | {same:.0%} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="DATASET")
    parser.add_argument("runs", nargs="+", metavar="RUN")
    parser.add_argument("--every", type=int, default=1, help="Score every Nth image.")
    main(**vars(parser.parse_args()))
