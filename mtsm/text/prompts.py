"""What tells a language model its instruction, in Keras and in LiteRT."""

import numpy as np

from mtsm.errors import SettingsError
from mtsm.settings.groups import DecodeSettings
from mtsm.text.subwords import Subwords


def prompt_inputs(tokenizer: Subwords, decoding: DecodeSettings) -> dict[str, np.ndarray]:
    """Return the arrays that a language model takes beside the regions."""
    return {
        "prompt_ids": np.array(tokenizer.chat(decoding.prompt).after_image, np.int32),
        "cue_id": np.array(tokenizer.cue(decoding.style), np.int32),
        "adapter_scale": np.array(adapter_scale(decoding), np.float32),
    }


def adapter_scale(decoding: DecodeSettings) -> float:
    """The adapters have learnt one instruction, and would answer any other in that one's style."""
    if decoding.adapter_scale is not None:
        return decoding.adapter_scale
    return float(decoding.prompt is None)


def refuse_prompt(decoding: DecodeSettings) -> None:
    """Raise for a model that is no language model, if it is given an instruction."""
    if decoding.prompt is not None:
        raise SettingsError(
            "A prompt is an instruction to a language model, such as a run of the preset "
            "mtsm-lm, and this model is none. To give a caption's first words, use a prefix."
        )
