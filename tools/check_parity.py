"""Compare the Keras networks with what `tools/torch_reference.py photos` wrote.

python tools/check_parity.py FOLDER

Each output is held to PyTorch's float64, by the rule in `parity.py`.
"""

import argparse
import collections
from pathlib import Path

import numpy as np
from parity import Parity

import mtsm

CONFIDENT = 0.9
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
    parities = collections.defaultdict(list)
    found = []
    files = sorted(folder.glob("*.npz"))
    for reference in map(np.load, files):
        ours = extractor.detector(reference["pixels"][None])
        ours["features"] = np.mean(extractor.backbone(reference["square"][None]), axis=(1, 2))
        for name, output in ours.items():
            references = reference[name], reference[f"float64_{name}"]
            parities[name].append(Parity.of(np.asarray(output[0]), *references))

        regions = extractor.extract(str(reference["path"]))[0]
        for classes, box in zip(
            reference["probabilities"][:, :-1], reference["boxes"], strict=True
        ):
            if classes.max() > CONFIDENT:
                corners = np.concatenate([box[:2] - box[2:] / 2, box[:2] + box[2:] / 2]).clip(0, 1)
                same_class = np.array(regions.labels) == extractor.label_name(classes.argmax())
                found.append((same_class & (overlaps(corners, regions.boxes) > MIN_OVERLAP)).any())

    print(f"{len(files)} photos. From the same tensors, the three largest differences from float64")
    print("(and those of PyTorch's own float32, on the same photos):")
    for name, each in parities.items():
        print(f"  {name:<14}", *(f"{a:.1e} ({b:.1e})" for a, b in sorted(each, reverse=True)[:3]))
    print(
        f"From the files, {sum(found)} of PyTorch's {len(found)} boxes above {CONFIDENT} are found."
    )
    agrees = all(one.agrees for each in parities.values() for one in each)
    return bool(agrees and np.mean(found) >= MIN_FOUND)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    raise SystemExit(not main(parser.parse_args().folder))
