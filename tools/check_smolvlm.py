"""Compare greedy captions with those that `tools/smolvlm_reference.py photos` wrote.

python tools/check_smolvlm.py FOLDER

Two captions may part only at a token whose two best logits in transformers are nearly equal.
"""

import argparse
from pathlib import Path

import numpy as np
import tensorflow as tf

import mtsm
from mtsm.text.subwords import Subwords
from mtsm.utils.iteration import chunked

TIE = 1e-3


def main(folder: Path) -> bool:
    extractor = mtsm.RegionExtractor.from_preset("mtsm-lm", token_merging=None)
    extractor.build(None)
    tower = tf.function(extractor.backbone.call, autograph=False)
    model = mtsm.Captioner.from_preset("mtsm-lm", Subwords())  # Its adapters start with no effect.
    same = ties = 0
    files = sorted(folder.glob("*.npz"))
    for batch in chunked(map(np.load, files), 16):
        features = np.stack([np.reshape(tower(one["pixels"][None]), (64, -1)) for one in batch])
        regions = {"features": features, "boxes": features[..., :4]}
        regions["region_mask"] = np.ones(features.shape[:2], bool)
        longest = max(len(one["token_ids"]) for one in batch)
        found = model.generate(regions, beam_size=1, max_length=longest).token_ids.numpy()[:, 0]
        for ours, reference in zip(found, batch, strict=True):
            theirs = reference["token_ids"]
            differing = np.flatnonzero(ours[: len(theirs)] != theirs)
            same += not len(differing)
            ties += bool(len(differing) and reference["margins"][differing[0]] < TIE)
    print(f"Of {len(files)} captions, {same} are the same, and {ties} part at a tie.")
    return 0 < len(files) == same + ties


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    raise SystemExit(not main(parser.parse_args().folder))
