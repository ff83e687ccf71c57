"""Compare the Keras networks with what `tools/torch_reference.py photos` wrote.

python tools/check_parity.py FOLDER

The tolerance holds against PyTorch in float32 and, for DETR, in float64. The gap between those two
shows how much of a difference is PyTorch's own rounding.
"""

import argparse
import collections
from pathlib import Path

import numpy as np

import mtsm

TOLERANCE = 1e-3
SURE = 0.9
MIN_OVERLAP = 0.9
MIN_FOUND = 0.95


def overlaps(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the intersection over union of one box with each of several."""
    sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    shared = sides.clip(0).prod(-1)
    areas = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(-1)
    return np.asarray(shared / (areas - shared))


def main(folder: Path) -> bool:
    extractor = mtsm.RegionExtractor.from_preset("mtsm")
    extractor.build(None)
    gaps = collections.defaultdict(list)
    found = []
    files = sorted(folder.glob("*.npz"))
    for reference in map(np.load, files):
        ours = extractor.detector(reference["pixels"][None])
        ours["features"] = np.mean(extractor.backbone(reference["square"][None]), axis=(1, 2))
        pairs = {"features": (ours["features"][0], reference["features"])}
        for name in "probabilities", "boxes":
            own, rounded, exact = ours[name][0].numpy(), reference[name], reference[f"exact_{name}"]
            pairs[name] = own, exact
            pairs[f"{name}, from float32"] = own, rounded
            pairs[f"{name}, PyTorch's float32 from its float64"] = rounded, exact
        for name, (first, second) in pairs.items():
            gaps[name].append(np.abs(first - second).max())

        regions = extractor.extract(str(reference["path"]))[0]
        for classes, box in zip(
            reference["probabilities"][:, :-1], reference["boxes"], strict=True
        ):
            if classes.max() > SURE:
                corners = np.concatenate([box[:2] - box[2:] / 2, box[:2] + box[2:] / 2]).clip(0, 1)
                same_class = np.array(regions.labels) == extractor.label_name(classes.argmax())
                found.append((same_class & (overlaps(corners, regions.boxes) > MIN_OVERLAP)).any())

    print(f"{len(files)} photos. From the same tensors, the three largest differences:")
    for name, differences in gaps.items():
        print(f"  {name:<52}", *(f"{one:.1e}" for one in sorted(differences, reverse=True)[:3]))
    print(f"From the files, {sum(found)} of PyTorch's {len(found)} boxes above {SURE} are found.")
    worst = np.max([own for name, own in gaps.items() if "PyTorch's" not in name])
    return bool(worst <= TOLERANCE and np.mean(found) >= MIN_FOUND)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    raise SystemExit(not main(parser.parse_args().folder))
