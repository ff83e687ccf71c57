"""Captions from TF Serving's REST API."""

import base64
import re
import urllib.parse
from collections.abc import Sequence
from typing import Any

import numpy as np
import requests
import requests.adapters
import urllib3

from mtsm.errors import ImageError, ServerError, SettingsError
from mtsm.images.loading import ImageSource
from mtsm.runtimes.runtime import Generated, Hypothesis, Request, Runtime
from mtsm.runtimes.tf_serving import uploads
from mtsm.runtimes.tf_serving.protocol import DEFAULT_MODEL, WITH_REGIONS
from mtsm.vision.regions import Regions

_TRANSIENT_STATUSES = (429, 502, 503, 504)
_HINTS = {
    "not found in signature def": "The model is not an mtsm export, or it takes imported features.",
    "Servable not found": "Check the model's name, and that an export is in the server's folder.",
    "bearer token": "Set MTSM_API_KEY, or give `mtsm.Client` the api_key.",
    "maximum input batch size": "Lower the batch size.",
}


class TfServing(Runtime):
    """An export behind a server's REST port. `mtsm.Client` explains the arguments."""

    name = "A server"
    hint = "It returns one caption, and `mtsm export` fixes how. Export again, or use the run."

    def __init__(
        self, url: str, batch_size: int, timeout: float, retries: int, api_key: str | None = None
    ) -> None:
        if batch_size < 1 or not 0 < timeout < np.inf or retries < 0:
            raise SettingsError(
                "batch_size and timeout must be above 0, and retries at least 0, not "
                f"{batch_size}, {timeout} and {retries}."
            )
        self.url, self.batch_size = _predict_url(url), batch_size
        self.timeout, self.retries = timeout, retries
        self._name = re.sub(r"//[^/]*@", "//", self.url)  # Without a password, for messages.
        retry = urllib3.Retry(
            retries,
            status_forcelist=_TRANSIENT_STATUSES,
            allowed_methods=None,  # A prediction changes nothing, so it is safe to repeat.
            backoff_factor=0.5,
            backoff_max=10,
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        self._session = requests.Session()
        if api_key:
            self._session.headers["Authorization"] = f"Bearer {api_key}"
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))

    def read(self, source: ImageSource) -> uploads.Upload:
        return uploads.upload(source)

    def generate(self, images: Sequence[Any], request: Request) -> list[Generated | ImageError]:
        return [
            self._converted(image) if isinstance(answer, str) else answer
            for image, answer in zip(images, self._predict([x.data for x in images]), strict=True)
        ]

    def _converted(self, image: uploads.Upload) -> Generated | ImageError:
        """The server decodes the images. One that it cannot read is converted here and resent."""
        try:
            (answer,) = self._predict([uploads.as_png(image.file or image.data)])
        except ImageError as error:
            return error
        return (
            ImageError(f"{image.file or 'Image'}: {answer}") if isinstance(answer, str) else answer
        )

    def _predict(self, images: Sequence[bytes]) -> list[Generated | str]:
        """Return each image's caption, or the server's reason that it has none."""
        instances = [{"b64": base64.b64encode(data).decode()} for data in images]
        response = self._post({"signature_name": WITH_REGIONS, "instances": instances})
        try:
            rows = zip(response.json()["predictions"], instances, strict=True)
            return [row["error"] or _generated(row) for row, _ in rows]
        except (ValueError, KeyError, TypeError):
            raise ServerError(
                f"{self._name} did not answer as an mtsm export does: {response.text[:200]!r}"
            ) from None

    def _post(self, body: dict[str, Any]) -> requests.Response:
        try:
            response = self._session.post(self.url, json=body, timeout=self.timeout)
        except requests.RequestException as error:
            cause = getattr(error.args[0], "reason", error) if error.args else error
            tries = f"{self.retries + 1} tries" if self.retries else "1 try"
            if isinstance(cause, urllib3.exceptions.ReadTimeoutError):
                raise ServerError(
                    f"{self._name} gave no answer within {self.timeout:g} seconds, in {tries}. "
                    "Raise the time-out, or lower the batch size."
                ) from error
            raise ServerError(
                f"Cannot reach {self._name}, in {tries}. Check that the server runs, and that this "
                f"is its REST port (8501), not its gRPC port (8500). Cause: {cause}"
            ) from error
        if not response.ok:
            try:
                message = str(response.json()["error"])
            except (ValueError, KeyError, TypeError):
                message = response.text
            hint = next((f" {hint}" for phrase, hint in _HINTS.items() if phrase in message), "")
            raise ServerError(
                f"{self._name} answered {response.status_code}: {message[:500]!r}.{hint}"
            )
        return response


def _predict_url(url: str) -> str:
    try:
        parts = urllib.parse.urlsplit(url if "://" in url else f"http://{url}")
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address:
        raise SettingsError(f"{url!r} is not a server's address, such as http://localhost:8501.")
    path = parts.path.rstrip("/").removesuffix(":predict")
    if "/v1/models/" not in path:
        path += f"/v1/models/{DEFAULT_MODEL}"
    return parts._replace(path=f"{path}:predict").geturl()


def _generated(row: dict[str, Any]) -> Generated:
    count = row["num_regions"]
    regions = Regions(
        boxes=np.array(row["boxes"][:count], "float32"),
        labels=row["labels"][:count],
        probabilities=np.array(row["probabilities"][:count], "float32"),
        features=np.zeros((count, 0), "float32"),  # They stay on the server.
    )
    best = Hypothesis(row["caption"], float(row["score"]), bool(row.get("truncated")))
    return Generated(regions, [best])
