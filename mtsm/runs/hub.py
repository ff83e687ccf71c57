"""Run folders on the Hugging Face Hub, named `hf://OWNER/NAME[@REVISION]`."""

import contextlib
import functools
import re
from pathlib import Path

from mtsm.errors import RunError

_REQUIRED = ("model.keras",)
_OPTIONAL = ("extractor.safetensors", "history.jsonl", "splits.json")
_PATIENCE = 3  # Seconds.
# A Path keeps only one of the two slashes.
_SCHEME = re.compile(r"hf://?")
_ADDRESS = re.compile(rf"{_SCHEME.pattern}(?:models/)?([\w.-]+/[\w.-]+)(?:@(.+?))?/?")


def is_hub_address(name: str) -> bool:
    """Say whether the name is meant for the Hub, be it well formed or not."""
    return bool(_SCHEME.match(name))


@functools.cache  # One command must see one commit, even if the branch moves.
def fetch_run(address: str) -> tuple[Path, str]:
    """Download what captioning needs. Return its folder, and the address of that very commit."""
    import huggingface_hub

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
        for name in _REQUIRED:
            download(name, revision=commit)
        for name in _OPTIONAL:
            with contextlib.suppress(huggingface_hub.errors.EntryNotFoundError):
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
    import huggingface_hub

    cached = functools.partial(
        huggingface_hub.try_to_load_from_cache, repository, revision=revision
    )
    if not all(isinstance(cached(name), str) for name in ("run.json", *_REQUIRED)):
        return False
    try:
        address = huggingface_hub.hf_hub_url(repository, "run.json", revision=revision)
        answer = huggingface_hub.get_session().head(address, timeout=_PATIENCE)
    except Exception:  # Its HTTP library's own errors.
        return True
    return bool(answer.status_code >= 500)
