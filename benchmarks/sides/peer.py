"""The peer's side of the benchmark: PyTorch and transformers, used for speed."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps
from transformers.modeling_outputs import BaseModelOutput

from mtsm.runs.folder import RunFolder
from mtsm.settings.groups import FeatureSettings, ModelSettings
from sides import workload
from sides.onnx_runtime import in_onnx_runtime
from sides.workload import END_ID, PAD_ID, START_ID, Batch, Clock

_LENGTHS = {"min_new_tokens": workload.LENGTH, "max_new_tokens": workload.LENGTH}


class Bart(torch.nn.Module):
    """A BART of the `mtsm` preset's size, fed projected region features."""

    def __init__(self) -> None:
        super().__init__()
        sizes = ModelSettings()
        config = transformers.BartConfig(
            vocab_size=workload.FIRST_WORD + workload.WORDS,
            d_model=sizes.width,
            encoder_layers=sizes.encoder_layers,
            decoder_layers=sizes.decoder_layers,
            encoder_attention_heads=sizes.num_heads,
            decoder_attention_heads=sizes.num_heads,
            encoder_ffn_dim=sizes.inner_width,
            decoder_ffn_dim=sizes.inner_width,
            activation_function="relu",
            dropout=sizes.dropout,
            max_position_embeddings=128,
            tie_word_embeddings=False,
            pad_token_id=PAD_ID,
            bos_token_id=START_ID,
            decoder_start_token_id=START_ID,
            eos_token_id=END_ID,
            forced_eos_token_id=None,
            attn_implementation="sdpa",
        )
        self.stem = torch.nn.Linear(sizes.feature_width, sizes.width)
        self.bart = transformers.BartForConditionalGeneration(config)

    def encode(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        mask = torch.from_numpy(batch["region_mask"]).long()
        regions = self.stem(torch.from_numpy(batch["features"]).to(self.bart.dtype))
        return self.bart.get_encoder()(inputs_embeds=regions, attention_mask=mask)[0], mask

    def negative_log_likelihood(
        self, memory: torch.Tensor, mask: torch.Tensor, ids: torch.Tensor
    ) -> torch.Tensor:
        """Return -log p of each token of `ids` (captions, length), and 0 at padding."""
        copies = len(ids) // len(memory)
        logits = self.bart(
            encoder_outputs=(memory.repeat_interleave(copies, 0),),
            attention_mask=mask.repeat_interleave(copies, 0),
            decoder_input_ids=ids[:, :-1],
            use_cache=False,
        ).logits
        return torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), ids[:, 1:].flatten(), ignore_index=PAD_ID, reduction="none"
        ).view(len(ids), -1)

    def generate(self, memory: torch.Tensor, mask: torch.Tensor, **options: Any) -> torch.Tensor:
        encoded = BaseModelOutput(memory.detach())
        return self.bart.generate(
            encoder_outputs=encoded, attention_mask=mask, **_LENGTHS, **options
        )


class Side:
    """Each row's method times each of its inputs.

    In bfloat16 it trains under autocast, and infers with weights that were cast beforehand. In
    int8, `beam_search` quantises the linear layers dynamically. With "onnx_", `captions` runs
    the backbone in ONNX Runtime.
    """

    def __init__(self, precision: str, threads: int) -> None:
        torch.set_num_threads(threads)
        transformers.logging.set_verbosity_error()
        self.precision, self.threads = precision, threads
        self.dtype = torch.bfloat16 if precision == "mixed_bfloat16" else torch.float32
        self.autocast = torch.autocast("cpu", torch.bfloat16, enabled=self.dtype != torch.float32)
        self.model = Bart()
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-5, fused=True)

    def cross_entropy(self, batches: list[Batch], clock: Clock) -> None:
        def step(batch: Batch) -> None:
            ids = torch.from_numpy(batch["token_ids"]).flatten(0, 1).long()
            with self.autocast:
                negative_log_likelihood = self.model.negative_log_likelihood(
                    *self.model.encode(batch), ids
                )
            self._learn(negative_log_likelihood.sum() / ids[:, 1:].count_nonzero())

        self.model.train()
        clock.each(step, batches)

    def beam_search(self, batches: list[Batch], clock: Clock) -> None:
        model = copy.deepcopy(self.model).to(self.dtype).eval()
        if self.precision == "int8":
            model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
        with torch.inference_mode():
            clock.each(
                lambda batch: model.generate(*model.encode(batch), num_beams=workload.BEAMS),
                batches,
            )

    def scst(self, batches: list[Batch], clock: Clock) -> None:
        def step(batch: Batch) -> None:
            with self.autocast:
                encoded = self.model.encode(batch)
                self.model.generate(*encoded)
                samples = self.model.generate(
                    *encoded, do_sample=True, top_k=0, num_return_sequences=workload.SAMPLES
                )
                negative_log_likelihood = self.model.negative_log_likelihood(*encoded, samples).sum(
                    -1
                )
            self._learn(
                (torch.randn(len(samples)) * negative_log_likelihood).mean()
            )  # It computes no reward.

        self.model.eval()
        clock.each(step, batches)

    def regions(self, groups: Sequence[list[Path]], clock: Clock) -> None:
        settings = FeatureSettings()
        layout = {"dtype": self.dtype, "memory_format": torch.channels_last}
        detector = {"revision": settings.detector_revision}
        processor = transformers.DetrImageProcessor.from_pretrained(settings.detector, **detector)
        detr = transformers.DetrForObjectDetection.from_pretrained(settings.detector, **detector)
        resnet = transformers.ResNetModel.from_pretrained(
            settings.backbone, revision=settings.backbone_revision
        )
        detr, resnet = (network.eval().to(**layout) for network in (detr, resnet))

        mean, deviation = torch.tensor([processor.image_mean, processor.image_std])[..., None, None]

        def extract(path: Path) -> torch.Tensor:
            image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
            found = detr(processor(image, return_tensors="pt")["pixel_values"].to(**layout))
            best = found.logits[0].float().softmax(-1)[:, :-1].amax(-1)
            centres, sides = found.pred_boxes[0, best >= settings.threshold].float().chunk(2, -1)
            corners = torch.cat([centres - sides / 2, centres + sides / 2], -1).clip(0, 1)
            boxes = (corners * torch.tensor(2 * image.size)).tolist()[: settings.max_regions]
            size = settings.crop_size, settings.crop_size
            crops = [image.resize(size, box=box) for box in boxes or [None]]
            pixels = (_stacked(crops) / 255 - mean) / deviation
            return resnet(pixels.to(**layout)).pooler_output

        with torch.inference_mode():
            clock.each(lambda paths: list(map(extract, paths)), groups)

    def captions(self, runs: Sequence[tuple[str, list[Path]]], clock: Clock) -> None:
        """The run's backbone alone, on as many images, which are tensors already."""
        settings = RunFolder.find(runs[0][0]).read_settings().features
        network = transformers.AutoModel.from_pretrained(
            settings.backbone, revision=settings.backbone_revision
        )
        network = network.eval().to(self.dtype)
        size = len(runs[0][1]), 3, settings.image_size, settings.image_size
        batches = torch.randn(size, dtype=self.dtype).split(8)
        if self.precision.startswith("onnx"):
            network = in_onnx_runtime(network, batches[0], "int8" in self.precision, self.threads)
        with torch.inference_mode():
            clock.each(lambda _: list(map(network, batches)), runs)

    def matmul(self, runs: range, clock: Clock) -> None:
        matrix = torch.randn([workload.MATRIX_SIZE] * 2, dtype=self.dtype)
        clock.each(lambda _: matrix @ matrix, runs)

    def _learn(self, loss: torch.Tensor) -> None:
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


def _stacked(images: list[Image.Image]) -> torch.Tensor:
    return torch.from_numpy(np.stack(list(map(np.asarray, images)))).permute(0, 3, 1, 2)
