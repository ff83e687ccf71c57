"""transformers' SmolVLM outputs, which the Keras layers are held to. Needs the `reference` extra.

python tools/smolvlm_reference.py fixtures            # rewrites tests/language_model/reference.npz
python tools/smolvlm_reference.py photos FOLDER OUT   # for tools/check_smolvlm.py OUT
"""

import argparse
import importlib.resources
import runpy
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps

from mtsm.settings.seams import BACKBONES, SMOLVLM

TESTS = Path(__file__).parents[1] / "tests"
PROMPT = "Provide a one-sentence caption for the provided image."
CAPTION = " A red wall, 3 m: größer."
MAX_TOKENS = 30


class Reference:
    """The model with its own tokenizer, on one image without tiles."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.model = transformers.Idefics3ForConditionalGeneration.from_pretrained(
            name, revision=revision, dtype=torch.float32
        ).eval()
        self.tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(
            name, revision=revision
        )
        config = self.model.config
        side = config.vision_config.image_size // config.vision_config.patch_size
        image = "<image>" * (side // config.scale_factor) ** 2
        self.chat = (
            f"<|im_start|>User:<fake_token_around_image><global-img>{image}"
            f"<fake_token_around_image>{PROMPT}<end_of_utterance>\nAssistant:"
        )

    def inputs(self, pixels: np.ndarray, answer: str = "") -> dict[str, Any]:
        """Take normalised images (images, size, size, 3)."""
        ids = self.tokenizer([self.chat + answer] * len(pixels), return_tensors="pt")["input_ids"]
        values = torch.from_numpy(pixels).permute(0, 3, 1, 2)[:, None].to(self.model.dtype)
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "pixel_values": values}

    @torch.inference_mode()
    def in_both_precisions(self, pixels: np.ndarray, step: int = 1) -> dict[str, np.ndarray]:
        """Return every `step`th of the image tokens' values, and of the logits for `CAPTION`."""
        arrays, count = {}, len(self.tokenizer(CAPTION)["input_ids"]) + 1
        for prefix, dtype in ("float64_", torch.float64), ("", torch.float32):
            output = self.model.to(dtype)(**self.inputs(pixels, CAPTION))
            tokens = output.image_outputs.pooler_output.reshape(len(pixels), -1)
            arrays[f"{prefix}tokens"] = tokens[:, ::step].numpy()
            arrays[f"{prefix}logits"] = output.logits[:, -count:, ::step].numpy()
        return arrays

    @torch.inference_mode()
    def generate(self, pixels: np.ndarray, **options: Any) -> Any:
        """Return `generate`'s result, with the caption's tokens alone as its `sequences`."""
        inputs = self.inputs(pixels)
        result = self.model.generate(**inputs, return_dict_in_generate=True, **options)
        result.sequences = result.sequences[:, inputs["input_ids"].shape[1] :]
        return result


def squashed(path: Path, size: int = 512) -> np.ndarray:
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC), "float32") / 127.5 - 1


def write_fixtures() -> None:
    tiny = runpy.run_path(str(TESTS / "tiny_smolvlm.py"))
    with tempfile.TemporaryDirectory() as folder:
        reference = Reference(str(tiny["write_tiny_smolvlm"](Path(folder, "tiny"))))
        outputs = {"tiny": reference.in_both_precisions(tiny["pixels"](tiny["IMAGE_SIZE"]))}
    photo = Path(str(importlib.resources.files("skimage") / "data" / "astronaut.png"))
    real = Reference(SMOLVLM, BACKBONES[SMOLVLM].revision)
    outputs["real"] = real.in_both_precisions(squashed(photo)[None], step=97)  # It is 512 already.
    arrays = {f"{kind}/{name}": x for kind, own in outputs.items() for name, x in own.items()}
    np.savez_compressed(TESTS / "language_model" / "reference.npz", allow_pickle=False, **arrays)


def write_photos(folder: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    reference = Reference(SMOLVLM, BACKBONES[SMOLVLM].revision)
    for path in sorted(folder.glob("*.jpg")):
        pixels = squashed(path)
        result = reference.generate(pixels[None], max_new_tokens=MAX_TOKENS, output_logits=True)
        best, second = torch.cat(result.logits).topk(2).values.numpy().T
        token_ids = result.sequences[0].numpy()
        np.savez(
            out / f"{path.stem}.npz", pixels=pixels, token_ids=token_ids, margins=best - second
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("fixtures")
    photos = commands.add_parser("photos")
    photos.add_argument("folder", type=Path)
    photos.add_argument("out", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "fixtures":
        write_fixtures()
    else:
        write_photos(arguments.folder, arguments.out)
