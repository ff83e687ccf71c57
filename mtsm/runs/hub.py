"""Run folders on the Hugging Face Hub, named `hf://OWNER/NAME[@REVISION]`."""

import contextlib
import functools
import logging
import re
from pathlib import Path

from mtsm.errors import RunError

_OPTIONAL = ("extractor.safetensors", "history.jsonl", "splits.json")
_TIMEOUT_SECONDS = 3
# A Path keeps only one of the two slashes.
_SCHEME = re.compile(r"hf://?")
_ADDRESS = re.compile(rf"{_SCHEME.pattern}(?:models/)?([\w.-]+/[\w.-]+)(?:@(.+?))?/?")

logger = logging.getLogger(__name__)


def is_hub_address(name: str) -> bool:
    """Say whether the name is meant for the Hub, be it well formed or not."""
    return bool(_SCHEME.match(name))


@functools.cache  # One command must see one commit, even if the branch moves.
def fetch_run(address: str) -> tuple[Path, str]:
    """Download what captioning needs. Return its folder, and the address of that very commit."""
    import huggingface_hub
    from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

    if not (match := _ADDRESS.fullmatch(address)):
        raise RunError(f"{address} is not hf://OWNER/NAME, or hf://OWNER/NAME@REVISION.")
    repository, revision = match.groups()
    try:
        is_local = _must_use_cache(repository, revision)
        download = functools.partial(
            huggingface_hub.hf_hub_download, repository, local_files_only=is_local
        )
        folder = Path(download("run.json", revision=revision)).parent
        commit = folder.name
        download("model.keras", revision=commit)
        # Online, a LocalEntryNotFoundError is a failed connection, and not a file that is absent.
        absent = LocalEntryNotFoundError if is_local else RemoteEntryNotFoundError
        for name in _OPTIONAL:
            with contextlib.suppress(absent):
                download(name, revision=commit)
    except Exception as error:  # The Hub's client raises its HTTP library's errors too.
        raise RunError(
            f"Cannot fetch the run {repository} from the Hugging Face Hub. It needs run.json and "
            "model.keras at its top level; for a private one, run `hf auth login`. "
            f"Cause: {error}"
        ) from error
    return folder, f"hf://{repository}@{commit}"


def _must_use_cache(repository: str, revision: str | None) -> bool:
    """Ask once whether the Hub is there. Its client would keep trying for half a minute."""
    import huggingface_hub.constants

    cached = functools.partial(
        huggingface_hub.try_to_load_from_cache, repository, revision=revision
    )
    if not all(isinstance(cached(name), str) for name in ("run.json", "model.keras")):
        return False
    if huggingface_hub.constants.HF_HUB_OFFLINE:
        return True
    try:
        address = huggingface_hub.hf_hub_url(repository, "run.json", revision=revision)
        status = huggingface_hub.get_session().head(address, timeout=_TIMEOUT_SECONDS).status_code
        if status < 500:
            return False
        cause = f"status {status}"
    except Exception as error:  # Its HTTP library's own errors.
        cause = f"{type(error).__name__}: {error}"
    logger.warning(
        "The Hugging Face Hub cannot be reached (%s), so the cached copy of %s is used. To work "
        "offline, set HF_HUB_OFFLINE=1.",
        *(cause, repository),
    )
    return True
