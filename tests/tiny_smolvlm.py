"""A random checkpoint of SmolVLM's shape. tools/torch_reference.py runs the same one in PyTorch."""

import json

import numpy as np
import safetensors.numpy

WIDTH, IMAGE_SIZE, GRID = 24, 32, 2
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
LATE_SPECIAL = ["<global-img>", "<fake_token_around_image>", "<image>", "<end_of_utterance>"]
WORDS = "A red green blue wall stands there today Provide caption for the provided image"


def write_tiny_smolvlm(folder):
    folder.mkdir(parents=True)
    size = _write_tokenizer(folder / "tokenizer.json")
    text = {"model_type": "llama", "hidden_size": WIDTH, "intermediate_size": 20, "head_dim": 4}
    text |= {"num_attention_heads": 6, "num_key_value_heads": 2, "num_hidden_layers": 2}
    text |= {"hidden_act": "silu", "rope_theta": 100, "rms_norm_eps": 1e-5, "vocab_size": size}
    vision = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2}
    vision |= {"num_hidden_layers": 2, "image_size": IMAGE_SIZE, "patch_size": 8}
    vision |= {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
    config = {"model_type": "idefics3", "scale_factor": 2, "tie_word_embeddings": False}
    config |= {"image_token_id": size - 2, "pad_token_id": 2, "vocab_size": size}
    (folder / "config.json").write_text(
        json.dumps(config | {"text_config": text, "vision_config": vision})
    )

    random, tensors = np.random.RandomState(0), {}  # Unlike `default_rng`'s, its stream is fixed.

    def add(name, *shape, bias=False):
        is_norm, inputs = len(shape) == 1, np.prod(shape[1:])
        tensors[f"{name}.weight"] = random.normal(is_norm, 0.2 if is_norm else inputs**-0.5, shape)
        if bias:
            tensors[f"{name}.bias"] = random.normal(0, 0.2, shape[0])

    tower, llama = "model.vision_model", "model.text_model"
    add(f"{tower}.embeddings.patch_embedding", 8, 3, 8, 8, bias=True)
    add(f"{tower}.embeddings.position_embedding", 16, 8)
    add(f"{tower}.post_layernorm", 8, bias=True)
    add("model.connector.modality_projection.proj", WIDTH, 32)
    add(f"{llama}.embed_tokens", size, WIDTH)
    add(f"{llama}.norm", WIDTH)
    add("lm_head", size, WIDTH)
    tensors["lm_head.weight"] *= 3  # So that a trained adapter can make it sure of a word.
    for index in range(2):
        at = f"{tower}.encoder.layers.{index}"
        for part in "q", "k", "v", "out":
            add(f"{at}.self_attn.{part}_proj", 8, 8, bias=True)
        for number, shape in (1, (12, 8)), (2, (8, 12)):
            add(f"{at}.layer_norm{number}", 8, bias=True)
            add(f"{at}.mlp.fc{number}", *shape, bias=True)
        at = f"{llama}.layers.{index}"
        for part, outputs in ("q", WIDTH), ("k", 8), ("v", 8), ("o", WIDTH):
            add(f"{at}.self_attn.{part}_proj", outputs, WIDTH)
        for part, shape in ("gate", (20, WIDTH)), ("up", (20, WIDTH)), ("down", (WIDTH, 20)):
            add(f"{at}.mlp.{part}_proj", *shape)
        add(f"{at}.input_layernorm", WIDTH)
        add(f"{at}.post_attention_layernorm", WIDTH)
    tensors = {name: value.astype("float32") for name, value in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def pixels(size):
    """Two normalised images."""
    return np.random.RandomState(1).uniform(-1, 1, (2, size, size, 3)).astype("float32")


def _write_tokenizer(path):
    """Byte-level BPE whose merges spell `WORDS`. Return its size."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [*SPECIAL, *map(chr, visible), *map(chr, range(256, 256 + 68))]
    merges = []
    for word in WORDS.split():
        for end, letter in enumerate(word):
            if (start := f"Ġ{word[:end]}") + letter not in tokens:
                tokens.append(start + letter)
                merges.append([start, letter])
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    every = tokens + LATE_SPECIAL
    document = {
        "version": "1.0",
        "added_tokens": [
            {"id": every.index(text), "content": text, "special": True} | flags
            for text in SPECIAL + LATE_SPECIAL
        ],
        "pre_tokenizer": byte_level | {"use_regex": True},
        "decoder": byte_level | {"use_regex": True},
        "model": {"type": "BPE", "vocab": {x: i for i, x in enumerate(tokens)}, "merges": merges},
    }
    path.write_text(json.dumps(document))
    return len(every)
