"""The errors that a user can put right. Each message names the cause, and what to do."""


class MtsmError(Exception):
    """Base class. The command line prints the message and no traceback."""


class SettingsError(MtsmError, ValueError):
    """A preset, setting or argument is unknown, out of range or at odds with another."""


class DatasetError(MtsmError, ValueError):
    """A caption file, or a file of predictions, cannot be used."""


class ImageError(MtsmError, ValueError):
    """An image is missing or cannot be decoded."""


class WeightsError(MtsmError):
    """Pretrained weights cannot be fetched, or are not of the expected network."""


class StoreError(MtsmError):
    """A feature store is damaged, incomplete or made with other settings."""


class RunError(MtsmError):
    """A run folder cannot be read, written or continued."""


class ClusterError(RunError):
    """Another worker of a distributed run has gone.

    Attributes:
        steps: How many this process took before that.
    """

    def __init__(self, message: str, steps: int = 0) -> None:
        super().__init__(message)
        self.steps = steps


class NoRoomError(MtsmError, OSError):
    """The disk or the quota is full."""


class ScoringError(MtsmError):
    """A metric cannot be computed, as when one of pycocoevalcap's Java programs fails."""


class ModelError(MtsmError):
    """A subclass of `Captioner` cannot do what is asked of it."""


class ExportError(MtsmError):
    """An export cannot be written there or read, or does not match its Keras model."""


class ConversionError(MtsmError):
    """A model cannot be converted for LiteRT."""


class ServerError(MtsmError):
    """TF Serving cannot be reached, or refuses a request."""
