"""The papers' models for one image and one caption, written out plainly in float64."""

import math

import numpy as np


def weights(layer):
    return [np.asarray(weight, "float64") for weight in layer.get_weights()]


def linear(layer, x):
    kernel, bias = weights(layer)
    return x @ kernel + bias


def norm(layer, x):
    scale, shift = weights(layer)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(
        x.var(-1, keepdims=True) + 1e-5
    ) * scale + shift


def pair_embedding(first, second):
    """Emb(δ) for two boxes."""
    (xn, yn, wn, hn), (xp, yp, wp, hp) = (
        ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0)
        for x0, y0, x1, y1 in (map(float, first), map(float, second))
    )
    delta = [max(abs(xn - xp) / wn, 0.001), max(abs(yn - yp) / hn, 0.001), wn / wp, hn / hp]
    angles = [100 * math.log10(part) * 1000 ** (-k / 8) for part in delta for k in range(8)]
    return np.array([*map(math.sin, angles), *map(math.cos, angles)])


def theta_g(layer, boxes):
    """Equation 1, as (heads, n, p)."""
    embedded = np.array([[pair_embedding(first, second) for second in boxes] for first in boxes])
    return np.maximum(linear(layer.projection, embedded), 0).transpose(2, 0, 1)


def attention(layer, query, key, value, factors, attention_weights=None):
    """Equation 2: θ_G exp(θ_A), normalised over each row. `factors` is θ_G."""
    attention_weights = [] if attention_weights is None else attention_weights
    heads = []
    factors = np.broadcast_to(factors, (layer.num_heads, len(query), len(key)))
    parts = (np.split(x, layer.num_heads, axis=1) for x in (query, key, value))
    for q, k, v, factor in zip(*parts, factors, strict=True):
        theta = factor * np.exp(q @ k.T / math.sqrt(q.shape[1]))
        attention_weights.append(theta / theta.sum(axis=1, keepdims=True))
        heads.append(attention_weights[-1] @ v)
    return linear(layer.combine, np.concatenate(heads, axis=1))


def self_attention(layer, x, factors):
    return attention(layer, *np.split(linear(layer.query_key_value, x), 3, axis=1), factors)


def cross_attention(layer, x, regions, attention_weights):
    key, value = np.split(linear(layer.key_value, regions), 2, axis=1)
    return attention(layer, linear(layer.query, x), key, value, 1.0, attention_weights)


def fully_connected(layer, x):
    """The FC paper's Equation 3."""
    for each in [*layer.hidden, layer.last]:
        x = np.maximum(linear(each, x), 0)
    return x


def logits(model, features, boxes, token_ids, attention_weights=None):
    """Each cross-attention head's weights are added to the list `attention_weights`."""
    settings = model.settings

    def residual(connection, x, sub_layer, layer, *extra):
        if settings.norm_first:
            return x + sub_layer(layer, norm(connection.norm, x), *extra)
        return norm(connection.norm, x + sub_layer(layer, x, *extra))

    def feed_forward(block, x):
        return linear(block.outer, np.maximum(linear(block.inner, x), 0))

    x = norm(model.encoder.stem.norm, features) if settings.feature_norm else features
    for layer in model.encoder.stem.hidden:
        x = np.maximum(linear(layer, x), 0)
    x = linear(model.encoder.stem.projection, x)
    x = x if settings.stem == "linear" else np.maximum(x, 0)
    encoded = []
    for block in model.encoder.blocks:
        if settings.encoder_mixer != "fully_connected":
            factors = 1.0
            if settings.encoder_mixer == "geometric":
                factors = np.maximum(theta_g(block.mixer, boxes), 1e-6)
            x = residual(block.mixer_residual, x, self_attention, block.mixer, factors)
        elif encoded:
            x = residual(block.mixer_residual, x, fully_connected, block.mixer)
        else:
            x = norm(block.mixer_residual.norm, x)
        x = residual(block.feed_forward_residual, x, feed_forward, block)
        encoded.append(norm(model.encoder.norm, x) if settings.norm_first else x)

    *tables, bias = weights(model.decoder.embedding)
    positions = np.arange(len(token_ids))[:, None]
    angles = positions / 10000 ** (np.arange(0, settings.width, 2) / settings.width)
    x = tables[0][token_ids] * math.sqrt(settings.width) + np.hstack(
        [np.sin(angles), np.cos(angles)]
    )
    for from_top, block in zip(
        range(-len(model.decoder.blocks), 0), model.decoder.blocks, strict=True
    ):
        if settings.decoder_mixer == "attention":
            visible = np.tri(len(x)) if settings.look_ahead_mask else 1.0
            x = residual(block.mixer_residual, x, self_attention, block.mixer, visible)
        else:
            x = residual(block.mixer_residual, x, fully_connected, block.mixer)
        if settings.linked_layers is None or -from_top <= settings.linked_layers:
            paired = encoded[max(from_top, -len(encoded))]
            regions = paired if settings.cross_attention == "layerwise" else encoded[-1]
            x = residual(
                block.cross_residual,
                x,
                cross_attention,
                block.cross_attention,
                regions,
                attention_weights,
            )
        x = residual(block.feed_forward_residual, x, feed_forward, block)
    x = norm(model.decoder.norm, x) if settings.norm_first else x
    return x @ tables[0 if settings.tie_embeddings else 1].T + bias
