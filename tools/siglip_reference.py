"""transformers' SigLIP 2 outputs, which both towers are held to. Needs the `reference` extra.

python tools/siglip_reference.py    # rewrites tests/vision/siglip.npz
"""

import runpy
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from mtsm.settings.seams import BACKBONES, SIGLIP

TESTS = Path(__file__).parents[1] / "tests"


@torch.inference_mode()
def outputs(
    name: str, revision: str | None, pixels: np.ndarray, texts: list[str]
) -> dict[str, np.ndarray]:
    """Return every 97th of the tokens' values, and both towers' embeddings, in two precisions."""
    model = transformers.SiglipModel.from_pretrained(name, revision=revision).eval()
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(
        name, revision=revision, pad_token="<pad>"
    )
    length, arrays = model.config.text_config.max_position_embeddings, {}
    ids = tokenizer(texts, padding="max_length", max_length=length, return_tensors="pt").input_ids
    for prefix, dtype in ("", torch.float32), ("float64_", torch.float64):
        values = torch.from_numpy(pixels).permute(0, 3, 1, 2).to(dtype)
        output = model.to(dtype)(input_ids=ids, pixel_values=values)
        vision = output.vision_model_output
        arrays[f"{prefix}tokens"] = vision.last_hidden_state.flatten(1)[:, ::97].numpy()
        arrays[f"{prefix}images"] = vision.pooler_output.numpy()
        arrays[f"{prefix}texts"] = output.text_embeds.numpy()
    return arrays


def main() -> None:
    tiny = runpy.run_path(str(TESTS / "tiny_siglip.py"))
    with tempfile.TemporaryDirectory() as folder:
        name = str(tiny["write_tiny_siglip"](Path(folder, "tiny")))
        found = {"tiny": outputs(name, None, *tiny["inputs"]("tiny"))}
    found["real"] = outputs(SIGLIP, BACKBONES[SIGLIP].revision, *tiny["inputs"]("real"))
    arrays = {f"{kind}/{name}": x for kind, own in found.items() for name, x in own.items()}
    np.savez_compressed(TESTS / "vision" / "siglip.npz", allow_pickle=False, **arrays)


if __name__ == "__main__":
    main()
