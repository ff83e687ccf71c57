"""`python doomed_run.py FOLDER DATASET SETTINGS STAGE N`: train, and die of SIGKILL on the way.

It dies just before its Nth operation on a file in FOLDER, counted from the stage's first.
"""

import os
import signal
import sys
from pathlib import Path

import mtsm
from mtsm.features import filling

folder, dataset, settings, stage, left = sys.argv[1:]
first = {
    "extraction": "store/shards/.writing",
    "cross_entropy": "run/checkpoints/.writing",
    "between": "/before_scst",
    "scst": "run/checkpoints/scst/.writing",
}.get(stage)
state = {"left": int(left), "has_begun": False}


def count(event, arguments):
    if event not in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"):
        return
    path = str(arguments[0])
    if first and path.startswith(folder):
        state["has_begun"] |= first in path
        state["left"] -= state["has_begun"]
        if not state["left"]:
            os.kill(os.getpid(), signal.SIGKILL)


filling._SHARD_SECONDS = 0
sys.addaudithook(count)
mtsm.train(
    mtsm.load_dataset(dataset),
    Path(folder, "run"),
    mtsm.Settings.model_validate_json(settings),
    features=Path(folder, "store"),
    resume=True,
    progress=False,
)
