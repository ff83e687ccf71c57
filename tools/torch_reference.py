"""PyTorch's DETR, ResNet-50 and DINOv2 outputs, which the parity tests hold the Keras layers to.

Needs the `reference` extra.

    python tools/torch_reference.py fixtures            # rewrites tests/vision/reference.npz
    python tools/torch_reference.py dinov2              # rewrites tests/vision/dinov2.npz
    python tools/torch_reference.py photos FOLDER OUT   # for tools/check_parity.py OUT
"""

import argparse
import copy
import importlib.resources
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps

from mtsm.settings.groups import FeatureSettings
from mtsm.settings.seams import BACKBONES

SETTINGS = FeatureSettings()
FIXTURES = Path(__file__).parents[1] / "tests" / "vision" / "reference.npz"
FIXTURE_PHOTOS = ("astronaut.png", "coffee.png", "chelsea.png")
MEAN = np.array([0.485, 0.456, 0.406], "float32")
DEVIATION = np.array([0.229, 0.224, 0.225], "float32")


class Reference:
    """The two networks and DETR's own preprocessing."""

    def __init__(self) -> None:
        detector = {"revision": SETTINGS.detector_revision}
        self.processor = transformers.DetrImageProcessor.from_pretrained(
            SETTINGS.detector, **detector
        )
        self.detr = transformers.DetrForObjectDetection.from_pretrained(
            SETTINGS.detector, **detector
        ).eval()
        self.resnet = transformers.ResNetForImageClassification.from_pretrained(
            SETTINGS.backbone, revision=SETTINGS.backbone_revision
        ).resnet.eval()
        self.float64 = copy.deepcopy(self.detr).double(), copy.deepcopy(self.resnet).double()

    @torch.inference_mode()
    def detect(self, pixels: np.ndarray, float64: bool = False) -> dict[str, np.ndarray]:
        output = (
            self.float64[0](as_batch(pixels).double()) if float64 else self.detr(as_batch(pixels))
        )
        probabilities = output.logits.softmax(-1)[0].numpy()
        return {"probabilities": probabilities, "boxes": output.pred_boxes[0].numpy()}

    @torch.inference_mode()
    def describe(self, pixels: np.ndarray, float64: bool = False) -> np.ndarray:
        batch = as_batch(pixels)
        output = self.float64[1](batch.double()) if float64 else self.resnet(batch)
        return np.asarray(output.pooler_output.flatten().numpy())

    def in_both_precisions(self, pixels: np.ndarray, square: np.ndarray) -> dict[str, np.ndarray]:
        """Return DETR's outputs for `pixels`, and ResNet-50's for `square`."""
        return {
            prefix + name: output
            for prefix, wide in (("", False), ("float64_", True))
            for name, output in (
                self.detect(pixels, wide) | {"features": self.describe(square, wide)}
            ).items()
        }

    def preprocess(self, image: Image.Image) -> np.ndarray:
        pixels = self.processor(image, return_tensors="pt")["pixel_values"][0]
        return np.asarray(pixels.permute(1, 2, 0).numpy())


def as_batch(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pixels).permute(2, 0, 1)[None]


def normalize(image: Image.Image | np.ndarray) -> np.ndarray:
    return (np.asarray(image, "float32") / 255 - MEAN) / DEVIATION


def write_fixtures(reference: Reference) -> None:
    arrays: dict[str, np.ndarray] = {}
    for name in FIXTURE_PHOTOS:
        image = Image.open(str(importlib.resources.files("skimage") / "data" / name)).convert("RGB")
        # Every second pixel: an input that the test can rebuild exactly, with no resampling.
        pixels = normalize(np.asarray(image)[::2, ::2])
        outputs = reference.in_both_precisions(pixels, pixels)

        found = reference.detect(reference.preprocess(image))
        sure = found["probabilities"][:, :-1].max(-1) > 0.9
        outputs["sure_boxes"] = found["boxes"][sure]
        outputs["sure_labels"] = found["probabilities"][sure, :-1].argmax(-1)
        square = image.resize((224, 224), Image.Resampling.BICUBIC)
        outputs["whole_image"] = reference.describe(normalize(square))
        arrays |= {f"{name}/{key}": value for key, value in outputs.items()}
    np.savez_compressed(FIXTURES, allow_pickle=False, **arrays)


@torch.inference_mode()
def write_dinov2_fixtures() -> None:
    """Every 24th token of a picture that is not square, whose positions are resampled both ways."""
    image = Image.open(str(importlib.resources.files("skimage") / "data" / "coffee.png"))
    pixels = as_batch(normalize(np.asarray(image)[:392:2, :560:2]))
    arrays = {}
    for name in "facebook/dinov2-small", "facebook/dinov2-base":
        network = transformers.AutoModel.from_pretrained(
            name, revision=BACKBONES[name].revision
        ).eval()
        arrays[name] = network(pixels).last_hidden_state[0, ::24].numpy()
        tokens = network.double()(pixels.double()).last_hidden_state
        arrays[f"float64_{name}"] = tokens[0, ::24].numpy()
    np.savez_compressed(FIXTURES.with_name("dinov2.npz"), allow_pickle=False, **arrays)


def write_photos(reference: Reference, folder: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for path in sorted(folder.glob("*.jpg")):
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        pixels = reference.preprocess(image)
        square = normalize(image.resize((224, 224), Image.Resampling.BICUBIC))
        outputs = reference.in_both_precisions(pixels, square)
        np.savez(
            out / f"{path.stem}.npz",
            allow_pickle=False,
            path=str(path.resolve()),
            pixels=pixels,
            square=square,
            **outputs,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("fixtures")
    commands.add_parser("dinov2")
    photos = commands.add_parser("photos")
    photos.add_argument("folder", type=Path)
    photos.add_argument("out", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "fixtures":
        write_fixtures(Reference())
    elif arguments.command == "dinov2":
        write_dinov2_fixtures()
    else:
        write_photos(Reference(), arguments.folder, arguments.out)
