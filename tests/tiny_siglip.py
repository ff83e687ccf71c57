"""A random checkpoint of SigLIP's shape. tools/siglip_reference.py runs the same one in PyTorch."""

import json

import numpy as np
import safetensors.numpy
import tokenizers

WIDTH, IMAGE_SIZE, LENGTH = 16, 32, 8
WORDS = ["<pad>", "<eos>", "<unk>", "a", "red", "green", "blue", "wall", "stands", "there", "today"]
TEXTS = ["a red wall", "a green wall stands there today"]


def write_tiny_siglip(folder):
    folder.mkdir(parents=True)
    model = tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A <eos>", special_tokens=[("<eos>", 1)]
    )
    tokenizer.enable_padding(pad_id=0, pad_token="<pad>", length=LENGTH)
    tokenizer.save(str(folder / "tokenizer.json"))
    both = {"hidden_size": WIDTH, "intermediate_size": 12, "num_attention_heads": 2}
    both |= {"num_hidden_layers": 2}
    text = both | {"vocab_size": len(WORDS), "max_position_embeddings": LENGTH}
    vision = both | {"image_size": IMAGE_SIZE, "patch_size": 8}
    config = {"model_type": "siglip", "text_config": text, "vision_config": vision}
    (folder / "config.json").write_text(json.dumps(config))

    random = np.random.RandomState(0)  # Unlike `default_rng`'s, its stream is fixed.
    tensors = {"logit_scale": np.zeros(1), "logit_bias": np.zeros(1)}

    def add(name, *shape, bias=True, joiner="."):
        is_norm, inputs = len(shape) == 1, np.prod(shape[1:])
        deviation = 0.2 if is_norm else inputs**-0.5
        tensors[f"{name}{joiner}weight"] = random.normal(is_norm, deviation, shape)
        if bias:
            tensors[f"{name}{joiner}bias"] = random.normal(0, 0.2, shape[0])

    def add_mlp(at):
        add(f"{at}.mlp.fc1", 12, WIDTH)
        add(f"{at}.mlp.fc2", WIDTH, 12)

    for tower in "vision_model", "text_model":
        for at in f"{tower}.encoder.layers.0", f"{tower}.encoder.layers.1":
            for part in "q", "k", "v", "out":
                add(f"{at}.self_attn.{part}_proj", WIDTH, WIDTH)
            add(f"{at}.layer_norm1", WIDTH)
            add(f"{at}.layer_norm2", WIDTH)
            add_mlp(at)
    add("vision_model.embeddings.patch_embedding", WIDTH, 3, 8, 8)
    add("vision_model.embeddings.position_embedding", 16, WIDTH, bias=False)
    add("vision_model.post_layernorm", WIDTH)
    tensors["vision_model.head.probe"] = random.normal(size=(1, 1, WIDTH))
    add("vision_model.head.attention.in_proj", 3 * WIDTH, WIDTH, joiner="_")
    add("vision_model.head.attention.out_proj", WIDTH, WIDTH)
    add("vision_model.head.layernorm", WIDTH)
    add_mlp("vision_model.head")
    add("text_model.embeddings.token_embedding", len(WORDS), WIDTH, bias=False)
    add("text_model.embeddings.position_embedding", LENGTH, WIDTH, bias=False)
    add("text_model.final_layer_norm", WIDTH)
    add("text_model.head", WIDTH, WIDTH)
    tensors = {name: value.astype("float32") for name, value in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def inputs(kind):
    """Return normalised pixels and texts, for the "tiny" or the "real" model."""
    if kind == "tiny":
        return np.random.RandomState(1).uniform(-1, 1, (2, IMAGE_SIZE, IMAGE_SIZE, 3)), TEXTS
    import skimage.data

    photo = skimage.data.astronaut()[None, :448:2, :448:2]
    return photo / 127.5 - 1, ["an astronaut in an orange suit.", "größe 3 m, 一只狗"]
