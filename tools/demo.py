"""Print `general`'s captions of the demo's photographs."""

import os

import mtsm

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
try:
    photos = mtsm.demo_dataset().split("train")
    captions = mtsm.load("general").caption(photo.path for photo in photos)
except mtsm.MtsmError as error:
    raise SystemExit(f"Error: {error}") from None
for photo, caption in zip(photos, captions, strict=True):
    print(f"{photo.name}\t{caption.text}")
