"""What an export and its clients agree on."""

DEFAULT_FOLDER = "saved_models/mtsm"
DEFAULT_MODEL = "mtsm"
API_KEY = "MTSM_API_KEY"  # The variable that has the key of `mtsm serve`.

SAVED_MODEL, LITERT = "saved-model", "litert"
DEFAULT_FOLDERS = {SAVED_MODEL: DEFAULT_FOLDER, LITERT: "litert_models/mtsm"}

CAPTIONS, WITH_REGIONS, FROM_FEATURES = "serving_default", "with_regions", "from_features"
WITH_PROMPTS = "with_prompts"

MAX_PIXELS = 80_000_000
MAX_SIDE = 65_535  # Resizing takes memory in proportion to the width, however few the rows.
