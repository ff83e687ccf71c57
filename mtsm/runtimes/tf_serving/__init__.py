"""The client of TF Serving's REST API. It does not import TensorFlow."""
