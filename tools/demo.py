"""Print `general`'s captions of the demo's photographs."""

import mtsm

try:
    photos = mtsm.demo_dataset().split("train")
    captions = mtsm.load().caption(photo.path for photo in photos)
except mtsm.MtsmError as error:
    raise SystemExit(f"Error: {error}") from None
for photo, caption in zip(photos, captions, strict=True):
    print(f"{photo.name}\t{caption.text}")
