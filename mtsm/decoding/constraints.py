"""Which tokens may come next."""

import numpy as np
import tensorflow as tf

from mtsm.text.vocabulary import END_ID, UNKNOWN_ID


def constrain(
    log_probabilities: tf.Tensor, num_words: tf.Tensor, min_length: tf.Tensor, max_length: tf.Tensor
) -> tf.Tensor:
    """Give -inf to each token that may not follow `num_words` words.

    The rest are not renormalised, so a caption's score stays its probability under the model.
    """
    ids = tf.range(tf.shape(log_probabilities)[-1])
    may_end = (ids == END_ID) & (num_words >= min_length)
    may_go_on = (ids > UNKNOWN_ID) & (num_words < max_length)
    return tf.where(may_end | may_go_on, log_probabilities, -np.inf)
