"""Small generated networks, data and inputs."""

import contextlib
import io
import itertools
import json
import resource
import signal
import struct
import zipfile
import zlib
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from PIL import Image

import mtsm
from mtsm.cli.main import main
from mtsm.inference.loop import Extracted, caption_each

FEATURE_WIDTH = 32
COLOURS = {"red": (220, 30, 30), "green": (30, 200, 40), "blue": (30, 40, 220)}


class _Weights(dict):
    """Random tensors under PyTorch's names."""

    random = None

    def linear(self, name, outputs, inputs, *kernel, bias=True):
        shape = (outputs, inputs, *kernel)
        self[f"{name}.weight"] = self.random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
        if bias:
            self[f"{name}.bias"] = np.zeros(outputs)

    def norm(self, name, width):
        self.update({f"{name}.weight": np.ones(width), f"{name}.bias": np.zeros(width)})

    def backbone(self, units):
        """A stem, and one block: its three convolutions and its shortcut."""
        shapes = [(8, 3, 7), (8, 8, 1), (8, 8, 3), (FEATURE_WIDTH, 8, 1), (FEATURE_WIDTH, 8, 1)]
        for (convolution, norm), (outputs, inputs, size) in zip(units, shapes, strict=True):
            self.linear(convolution, outputs, inputs, size, size, bias=False)
            self.norm(norm, outputs)
            self[f"{norm}.running_mean"] = np.zeros(outputs)
            self[f"{norm}.running_var"] = np.ones(outputs)

    def write(self, folder, config):
        folder.mkdir()
        tensors = {name: value.astype("float32") for name, value in self.items()}
        safetensors.numpy.save_file(tensors, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config))
        return folder


def _new_weights():
    weights = _Weights()
    weights.random = np.random.default_rng(0)
    return weights


def write_tiny_resnet(folder):
    weights, block = _new_weights(), "resnet.encoder.stages.0.layers.0"
    names = [
        "resnet.embedder.embedder",
        *(f"{block}.{part}" for part in ("layer.0", "layer.1", "layer.2", "shortcut")),
    ]
    weights.backbone([(f"{name}.convolution", f"{name}.normalization") for name in names])
    return weights.write(folder, {"model_type": "resnet"})


def write_tiny_detr(folder):
    weights, root, width = _new_weights(), "model.backbone.conv_encoder.model", 8
    pairs = [("conv1", "bn1"), *((f"layer1.0.conv{i}", f"layer1.0.bn{i}") for i in (1, 2, 3))]
    pairs.append(("layer1.0.downsample.0", "layer1.0.downsample.1"))
    weights.backbone([(f"{root}.{first}", f"{root}.{second}") for first, second in pairs])
    weights.linear("model.input_projection", width, FEATURE_WIDTH, 1, 1)
    weights.linear("model.query_position_embeddings", 5, width, bias=False)
    for side, kinds in ("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"]):
        block = f"model.{side}.layers.0"
        for kind in kinds:
            for part in ("q", "k", "v", "out"):
                weights.linear(f"{block}.{kind}.{part}_proj", width, width)
            weights.norm(f"{block}.{kind}_layer_norm", width)
        weights.linear(f"{block}.fc1", width, width)
        weights.linear(f"{block}.fc2", width, width)
        weights.norm(f"{block}.final_layer_norm", width)
    weights.norm("model.decoder.layernorm", width)
    weights.linear("class_labels_classifier", 3, width)
    for index, outputs in enumerate((width, width, 4)):
        weights.linear(f"bbox_predictor.layers.{index}", outputs, width)
    config = {
        "model_type": "detr",
        "id2label": {"0": "cat", "1": "dog"},
        "num_queries": 5,
        "d_model": width,
        "encoder_attention_heads": 2,
        "encoder_ffn_dim": width,
        "encoder_layers": 1,
        "decoder_layers": 1,
    }
    return weights.write(folder, config)


def write_tiny_dinov2(folder):
    weights, width, block = _new_weights(), FEATURE_WIDTH, "encoder.layer.0"
    weights.linear("embeddings.patch_embeddings.projection", width, 3, 7, 7)
    weights["embeddings.cls_token"] = weights.random.normal(size=(1, 1, width))
    weights["embeddings.position_embeddings"] = weights.random.normal(size=(1, 1 + 9, width))
    for part in "attention.query", "attention.key", "attention.value", "output.dense":
        weights.linear(f"{block}.attention.{part}", width, width)
    for number in 1, 2:
        weights.norm(f"{block}.norm{number}", width)
        weights.linear(f"{block}.mlp.fc{number}", width, width)
        weights[f"{block}.layer_scale{number}.lambda1"] = np.ones(width)
    weights.norm("layernorm", width)
    sizes = {"hidden_size": width, "num_hidden_layers": 1, "num_attention_heads": 2, "mlp_ratio": 1}
    return weights.write(
        folder, {"model_type": "dinov2", "image_size": 21, "patch_size": 7} | sizes
    )


def soak(*values):
    """A case of a parametrised test that only `make soak` runs."""
    return pytest.param(*values, marks=pytest.mark.soak)


def noise_image(seed, height=36, width=44, colour=(128, 128, 128)):
    noise = np.random.default_rng(seed).integers(-25, 25, (height, width, 3))
    return (noise + colour).astype("uint8")


def imagenet_normalized(pixels):
    return ((np.asarray(pixels) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype("f")


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def _png(header, rows):
    chunks = b"IHDR" + header, b"IDAT" + rows, b"IEND"
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def png_of_16_bits(values):
    """Pillow writes no such colour. `values` is (height, width, 1 to 4 channels)."""
    height, width, channels = values.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    colour_type = [0, 4, 2, 6][channels - 1]
    return _png(struct.pack(">IIBB3x", width, height, 16, colour_type), zlib.compress(rows))


def png_of_size(width, height):
    """A valid black PNG of one bit a pixel, made without holding its pixels."""
    packer, row = zlib.compressobj(1), bytes(1 + -(-width // 8))
    rows = b"".join(packer.compress(row) for _ in range(height)) + packer.flush()
    return _png(struct.pack(">IIBB3x", width, height, 1, 0), rows)


def write_colours(folder):
    """A data set in the Flickr8k layout, whose captions name each image's colour."""
    (folder / "images").mkdir(parents=True)
    lines, lists = [], {"train": [], "dev": [], "test": []}
    for index, split in enumerate(["train"] * 18 + ["dev"] * 3 + ["test"] * 3):
        colour = list(COLOURS)[index % 3]
        name = f"{index:02d}_{colour}.png"
        Image.fromarray(noise_image(index, colour=COLOURS[colour])).save(folder / "images" / name)
        captions = [f"A {colour} wall stands there .", f"A {colour} wall stands there today ."]
        lines += [f"{name}#{i}\t{text}" for i, text in enumerate(captions[: 2 - (index == 4)])]
        lists[split].append(name)
    (folder / "Flickr8k.token.txt").write_text("\n".join(lines))
    for split, names in lists.items():
        (folder / f"Flickr_8k.{split}Images.txt").write_text("\n".join(names))
    return folder


def random_boxes(random, *shape):
    corners = np.sort(random.random((*shape, 2, 2)), axis=-2)
    return corners.reshape(*shape, 4).astype("float32")


def random_inputs(seed, region_counts=(3, 5, 1), vocabulary_size=10, width=FEATURE_WIDTH):
    """What a Captioner takes, with two captions of random lengths for each image."""
    random, images, regions = np.random.default_rng(seed), len(region_counts), max(region_counts)
    token_ids = np.zeros((images, 2, 7), "int32")
    for row in token_ids.reshape(-1, 7):
        words = random.integers(3, vocabulary_size, random.integers(1, 6))
        row[: len(words) + 2] = [1, *words, 2]
    return {
        "features": random.normal(size=(images, regions, width)).astype("float32"),
        "boxes": random_boxes(random, images, regions),
        "region_mask": np.arange(regions) < np.array(region_counts)[:, None],
        "token_ids": token_ids,
    }


def regions_of(inputs):
    return [
        mtsm.Regions(boxes[mask], [""] * mask.sum(), np.ones(mask.sum()), features[mask])
        for features, boxes, mask, _ in zip(*inputs.values(), strict=True)
    ]


def caption_regions(model, regions, paths=None, **options):
    from mtsm.runtimes.keras import KerasRuntime

    images = map(Extracted, regions, paths or itertools.repeat(None))
    return list(caption_each(KerasRuntime(model), images, **options))


def tiny_model(preset="mtsm", num_words=6, **changes):
    """A preset at a small size, with weights large enough for every part to matter."""
    sizes = {"width": 16, "num_heads": 2, "inner_width": 24, "feature_width": FEATURE_WIDTH}
    sizes |= {"encoder_layers": 1, "decoder_layers": 2}
    vocabulary = mtsm.Vocabulary(f"w{index}" for index in range(num_words))
    return randomize(mtsm.Captioner.from_preset(preset, vocabulary, **sizes | changes))


def randomize(layer, seed=0):
    random = np.random.default_rng(seed)
    layer.set_weights(
        [random.normal(w.name == "gamma", 0.3, w.shape).astype("float32") for w in layer.weights]
    )
    return layer


def uncached_scores(model, inputs, captions):
    """Log-probabilities of (images, captions, length) tokens, from one full forward pass."""
    starts = np.ones_like(captions[..., :1])
    logits = model(inputs | {"token_ids": np.concatenate([starts, captions], axis=-1)})
    each = np.take_along_axis(log_softmax(logits)[..., :-1, :], captions[..., None], -1)[..., 0]
    return (each * (captions != 0)).sum(-1)


def log_softmax(logits):
    logits = np.asarray(logits, "float64")
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def tensorboard_tags(folder):
    import tensorflow as tf

    return {
        value.tag
        for path in folder.rglob("events.*")
        for event in tf.compat.v1.train.summary_iterator(str(path))
        for value in event.summary.value
    }


def last_checkpoint(folder):
    """Every array in the newest checkpoint, by name."""
    path = max(folder.glob("epoch-*"), key=lambda path: path.stem)
    with zipfile.ZipFile(path) as archive:
        weights = io.BytesIO(archive.read("model.weights.h5"))
    names = []
    with h5py.File(weights) as file:
        file.visit(names.append)
        return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}


def flip_a_bit(path, share=0.5):
    data = bytearray(path.read_bytes())
    data[int(share * (len(data) - 1))] ^= 1
    path.write_bytes(data)


@contextlib.contextmanager
def interrupted(step):
    """Send SIGTERM in the middle of that step from now, counted from 1, and expect a stop."""
    from mtsm.runs.position import Position

    advance, steps = Position.advance, itertools.count(1)

    def signalled(position, *arguments, **options):
        if next(steps) == step:
            signal.raise_signal(signal.SIGTERM)
        advance(position, *arguments, **options)

    with mock.patch.object(Position, "advance", signalled), pytest.raises(KeyboardInterrupt):
        yield


@contextlib.contextmanager
def files_limited_to(size):
    """A write past the limit fails as one on a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def write_files(folder, files):
    """Write bytes as they are, text in UTF-8, and anything else as JSON."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, str | bytes) else json.dumps(content)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


def dataset_of(captions, held_out=100, source="captions.csv"):
    """A training image for each caption, with no files."""
    splits = [("train", text) for text in captions] + [("val", "a")] * held_out
    examples = [mtsm.Example(str(i), i, s, (text,), Path()) for i, (s, text) in enumerate(splits)]
    return mtsm.Dataset(tuple(examples), "table", Path(source))


def call(*arguments, status=0):
    """Run the command line in this process."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def rows_of(dataset):
    return [(one.name, one.split, list(one.captions)) for one in dataset]


def demo_photo(name):
    return next(one.path for one in mtsm.demo_dataset() if one.name == name)
