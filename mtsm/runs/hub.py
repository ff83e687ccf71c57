"""Run folders on the Hugging Face Hub, named `hf://OWNER/NAME[@REVISION]`."""

import contextlib
import functools
import re
from pathlib import Path

from mtsm.errors import RunError

_REQUIRED = ("model.keras",)
_OPTIONAL = ("extractor.safetensors", "history.jsonl")
# A Path keeps only one of the two slashes.
_SCHEME = re.compile(r"hf://?")
_ADDRESS = re.compile(rf"{_SCHEME.pattern}([\w.-]+/[\w.-]+)(?:@(.+?))?/?")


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
    download = functools.partial(huggingface_hub.hf_hub_download, repository)
    try:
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
