"""What the server takes, and how it refuses the rest."""

from mtsm.runtimes.tf_serving.protocol import MAX_PIXELS as MAX_PIXELS

MAX_BODY_BYTES = 48 * 2**20
MAX_HELD_BYTES = 112 * 2**20  # Of all bodies. Beside two of the largest, small ones still fit.
MAX_JSON_VALUES = 100_000  # Parsed, each takes far more memory than its text.
# Decoding WebP, HEIC, AVIF or TIFF takes up to 16 bytes a pixel.
MAX_COSTLY_PIXELS, CHEAP_FORMATS = 51_000_000, ("JPEG", "MPO", "PNG")
MAX_IMAGES = 32  # In one request.
MAX_PROMPT_CHARACTERS = 20_000  # Also of one that is ignored.
MAX_REQUESTS = 32  # Being read, waiting or being captioned.
MAX_WAITING_IMAGES = 64
UPLOAD_SECONDS = 60
RETRY_AFTER_SECONDS = 5


class RefusedError(Exception):
    """A request gets this HTTP status and message, in the form that its protocol has."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def busy() -> RefusedError:
    """Return the refusal of a full queue."""
    return RefusedError(503, "The server is busy. Try again in a few seconds.")
