"""The papers' Keras layers, for models of your own. They take padded tensors and Keras's masks.

Importing this module also lets `keras.saving.load_model` find each of mtsm's classes.
"""

from mtsm.layers.box_geometry import BoxGeometry
from mtsm.layers.encoder_block import EncoderBlock
from mtsm.layers.feature_stem import FeatureStem
from mtsm.layers.fully_connected import FullyConnected
from mtsm.layers.geometric_attention import GeometricAttention
from mtsm.layers.registration import register_deferred
from mtsm.layers.self_attention import SelfAttention

__all__ = [
    "BoxGeometry",
    "EncoderBlock",
    "FeatureStem",
    "FullyConnected",
    "GeometricAttention",
    "SelfAttention",
]

register_deferred()
