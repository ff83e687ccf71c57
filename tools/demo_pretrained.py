"""Print the pretrained captioner's captions of the demo's photographs."""

import os
import sys

import mtsm

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
try:
    photos = mtsm.demo_dataset().split("train")
    captions = mtsm.load().caption(photo.path for photo in photos)
except mtsm.MtsmError as error:
    raise SystemExit(f"Error: {error}") from None
for photo, caption in zip(photos, captions, strict=True):
    print(f"{photo.name}\t{caption.text}")
print(
    "The pretrained captioner has not seen these. It knows people and dogs best.", file=sys.stderr
)
