"""What bfloat16 costs in CIDEr on the validation split, in training and in captioning.

python studies/precision.py flickr8k/ [--out runs/precision]

Two runs with one seed learn from the same features, extracted in bfloat16. It can be resumed.
"""

import argparse
from pathlib import Path

import numpy as np

import mtsm

FULL, HALF = "float32", "mixed_bfloat16"
ROWS = [(FULL, FULL), (FULL, HALF), (HALF, FULL), (HALF, HALF)]


def main(source: Path, out: Path) -> None:
    dataset, scores = mtsm.load_dataset(source), []
    settings = mtsm.get_preset("mtsm-small").override({"features.precision": HALF})
    for precision in FULL, HALF:
        own, store = settings.override({"train.precision": precision}), out / f"features-{HALF}"
        mtsm.train(dataset, out / f"run-{precision}", own, features=store, resume=True)

    print("| Trained in | Regions and search in | CIDEr | Difference, with its 95% interval |")
    print("|---|---|---|---|")
    for trained, used in ROWS:
        extractor = mtsm.RegionExtractor.from_preset("mtsm-small", precision=used)
        model = mtsm.load(out / f"run-{trained}").model.copy(used)
        found = mtsm.evaluate(
            mtsm.ImageCaptioner(extractor, model), dataset.split("val"), out / f"features-{used}"
        )
        scores.append(np.array([one["CIDEr"] for one in found.per_image.values()]))
        gains = scores[-1] - scores[0]  # Paired by image.
        margin = 1.96 * gains.std(ddof=1) / len(gains) ** 0.5
        print(
            f"| {trained} | {used} | {scores[-1].mean():.1f} | {gains.mean():+.1f} ± {margin:.1f} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="DATASET")
    parser.add_argument("--out", type=Path, default=Path("runs", "precision"))
    main(**vars(parser.parse_args()))
