"""Captions from TF Serving's REST API. It does not import TensorFlow."""

import base64
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import requests
import requests.adapters
import urllib3

from mtsm.errors import ImageError, ServerError, SettingsError
from mtsm.images.loading import ImageSource, as_sources
from mtsm.models.caption import Candidate, Caption, Result
from mtsm.serving import uploads
from mtsm.serving.protocol import DEFAULT_MODEL, WITH_REGIONS
from mtsm.utils.iteration import chunked
from mtsm.vision.regions import Regions

_TRANSIENT_STATUSES = (429, 502, 503, 504)
_HINTS = {
    "not found in signature def": "The model is not an mtsm export, or it takes imported features.",
    "Servable not found": "Check the model's name, and that an export is in the server's folder.",
    "maximum input batch size": "Lower the batch size.",
}


class Client:
    """Captions images with an export that TF Serving runs.

    Args:
        url: The server's REST port, for the model `mtsm`; or a model's full URL, such as
            `http://host:8501/v1/models/other/versions/2`.
        batch_size: Images in one request.
        timeout: Seconds to wait for a connection, and then for the answer.
        retries: With exponential backoff, when the server is unreachable, busy or times out.

    Example:

    ```python
    mtsm.Client("http://localhost:8501").caption(["dog.jpg"])[0].text
    ```
    """

    def __init__(
        self, url: str, *, batch_size: int = 8, timeout: float = 120, retries: int = 3
    ) -> None:
        if batch_size < 1 or not 0 < timeout < np.inf or retries < 0:
            raise SettingsError(
                "batch_size and timeout must be above 0, and retries at least 0, not "
                f"{batch_size}, {timeout} and {retries}."
            )
        self.url, self.batch_size = _predict_url(url), batch_size
        self.timeout, self.retries = timeout, retries
        self._name = re.sub(r"//[^/]*@", "//", self.url)  # Without a password, for messages.

    def caption(self, images: ImageSource | Iterable[ImageSource]) -> list[Caption]:
        """Caption paths, encoded images, PIL images or arrays. A bad one raises `ImageError`."""
        captions = []
        for result in self.caption_each(images):
            if isinstance(result, ImageError):
                raise result
            captions.append(result)
        return captions

    def caption_each(self, images: ImageSource | Iterable[ImageSource]) -> Iterator[Result]:
        """Yield each image's caption or its `ImageError`, in order, as the answers arrive."""
        retry = urllib3.Retry(
            self.retries,
            status_forcelist=_TRANSIENT_STATUSES,
            allowed_methods=None,  # A prediction changes nothing, so it is safe to repeat.
            backoff_factor=0.5,
            backoff_max=10,
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
            for sources in chunked(as_sources(images), self.batch_size):
                yield from self._caption_batch(session, sources)

    def _caption_batch(
        self, session: requests.Session, sources: Sequence[ImageSource]
    ) -> list[Result]:
        # The server decodes the images. Those that it cannot read are converted here and resent.
        results: dict[int, Result] = {}
        for prepare in uploads.original_bytes, uploads.as_png:
            sent = {}
            for index, source in enumerate(sources):
                try:
                    if index not in results and (data := prepare(source)):
                        sent[index] = data
                except ImageError as error:
                    results[index] = error
            for index, answer in zip(sent, self._predict(session, sent.values()), strict=True):
                if isinstance(answer, Caption):
                    results[index] = answer
                elif prepare is uploads.as_png:
                    source = sources[index]
                    name = f"{source}: " if isinstance(source, str | os.PathLike) else ""
                    results[index] = ImageError(name + answer)
        return [results[index] for index in range(len(sources))]

    def _predict(self, session: requests.Session, images: Iterable[bytes]) -> list[Caption | str]:
        """Return each image's caption, or the server's reason that it has none."""
        instances = [{"b64": base64.b64encode(data).decode()} for data in images]
        if not instances:
            return []
        response = self._post(session, {"signature_name": WITH_REGIONS, "instances": instances})
        try:
            rows = zip(response.json()["predictions"], instances, strict=True)
            return [row["error"] or _to_caption(row) for row, _ in rows]
        except (ValueError, KeyError, TypeError):
            raise ServerError(
                f"{self._name} did not answer as an mtsm export does: {response.text[:200]!r}"
            ) from None

    def _post(self, session: requests.Session, body: dict[str, Any]) -> requests.Response:
        try:
            response = session.post(self.url, json=body, timeout=self.timeout)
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


def _to_caption(row: dict[str, Any]) -> Caption:
    count = row["num_regions"]
    regions = Regions(
        boxes=np.array(row["boxes"][:count], "float32"),
        labels=row["labels"][:count],
        probabilities=np.array(row["probabilities"][:count], "float32"),
        features=np.zeros((count, 0), "float32"),  # They stay on the server.
    )
    best = Candidate(row["caption"], float(row["score"]))
    return Caption(*best, regions, (best,), truncated=bool(row.get("truncated")))
