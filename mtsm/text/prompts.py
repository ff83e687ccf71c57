"""What tells a language model its instruction, in Keras and in LiteRT."""

from collections.abc import Sequence

import numpy as np

from mtsm.errors import SettingsError
from mtsm.settings.groups import DecodeSettings
from mtsm.text.subwords import CAPTION_PROMPT, Subwords
from mtsm.text.tokenizer import Tokenizer

HINTS_OPENING = "It shows:"
_NO_HINTS = "Only a language model takes hints. Set decode.hints=false."


def prompt_inputs(
    tokenizer: Subwords, decoding: DecodeSettings, prompts: Sequence[str] = ()
) -> dict[str, np.ndarray]:
    """Return the arrays that a language model takes beside the regions.

    `prompt_ids` and `prompt_mask` are (prompts, tokens), padded at the end. They have a row for
    each of `prompts`, which are the images' own, or else one row that all images share.
    """
    texts: Sequence[str | None] = prompts
    rows = [tokenizer.chat(text).after_image for text in texts or [decoding.prompt]]
    lengths = np.array([[len(row)] for row in rows])
    token_ids = np.full((len(rows), lengths.max()), tokenizer.special_ids.pad, np.int32)
    token_ids[mask := np.arange(lengths.max()) < lengths] = np.concatenate(rows)
    return {
        "prompt_ids": token_ids,
        "prompt_mask": mask,
        "cue_id": np.array(tokenizer.cue(decoding.style), np.int32),
        "adapter_scale": np.array(adapter_scale(decoding), np.float32),
    }


def hinted_prompt(hints: Sequence[str]) -> str:
    """Return the instruction to caption an image, after the names of what was recognised in it."""
    return f"{HINTS_OPENING} {', '.join(hints)}. {CAPTION_PROMPT}" if hints else CAPTION_PROMPT


def hint_inputs(tokenizer: Tokenizer, hints: Sequence[Sequence[str]]) -> dict[str, np.ndarray]:
    """Return `prompt_ids` and `prompt_mask` for images with these hints."""
    if not isinstance(tokenizer, Subwords):
        raise SettingsError(_NO_HINTS)
    inputs = prompt_inputs(tokenizer, DecodeSettings(), list(map(hinted_prompt, hints)))
    return {name: inputs[name] for name in ("prompt_ids", "prompt_mask")}


def adapter_scale(decoding: DecodeSettings) -> float:
    """The adapters have learnt one instruction, and would answer any other in that one's style."""
    if decoding.adapter_scale is not None:
        return decoding.adapter_scale
    return float(decoding.prompt is None)


def refuse_prompt(decoding: DecodeSettings) -> None:
    """Raise for a model that is no language model, if it is given an instruction."""
    if decoding.hints:
        raise SettingsError(_NO_HINTS)
    if decoding.prompt is not None:
        raise SettingsError(
            "A prompt is an instruction to a language model, such as a run of the preset "
            "mtsm-lm, and this model is none. To give a caption's first words, use a prefix."
        )
