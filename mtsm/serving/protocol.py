"""What an export and its clients agree on."""

DEFAULT_FOLDER = "saved_models/mtsm"
DEFAULT_MODEL = "mtsm"

CAPTIONS, WITH_REGIONS, FROM_FEATURES = "serving_default", "with_regions", "from_features"

MAX_PIXELS = 80_000_000
MAX_SIDE = 65_535  # Resizing takes memory in proportion to the width, however few the rows.
