"""Reading a `.keras` file as data. Keras's own loader builds whatever class the file names."""

import inspect
import io
import json
import tempfile
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import keras

from mtsm.errors import ModelError
from mtsm.models import tuned_captioner  # noqa: F401 (It registers its class.)
from mtsm.models.captioner import Captioner
from mtsm.models.saving import migrations
from mtsm.models.subclassing import is_registered
from mtsm.settings.seams import PLUGINS, import_plugins
from mtsm.text.tokenizer import Tokenizer, restore_tokenizer

_PARTS = ("vocabulary", "settings", "decoding")
_WEIGHTS = "model.weights.h5"


class ModelSpec(NamedTuple):
    """A model without its weights, as JSON values: its registered name and its configuration."""

    name: str
    config: dict[str, Any]

    @classmethod
    def of(cls, model: Captioner) -> "ModelSpec":
        """Return the spec of a model."""
        return cls(keras.saving.get_registered_name(type(model)), model.get_config())

    @classmethod
    def plain(cls) -> "ModelSpec":
        """Return that of a plain `Captioner`, whose configuration is yet to be given."""
        return cls(keras.saving.get_registered_name(Captioner), {})

    def with_config(self, **changes: Any) -> "ModelSpec":
        """Return a copy with some of the configuration changed."""
        return self._replace(config=self.config | changes)

    def tokenizer(self) -> Tokenizer:
        """Return the model's tokenizer."""
        return restore_tokenizer(self.config["vocabulary"])

    def build(self, dtype: str = "float32") -> Captioner:
        """Return an untrained model. Only a registered subclass of `Captioner` is ever built."""
        if keras.saving.get_registered_object(self.name) is None:
            import_plugins()
        model_class = keras.saving.get_registered_object(self.name)
        if model_class is None:
            raise ModelError(
                f"The model is a {self.name!r}, which is not registered. Import the module that "
                f"defines it first; for a command, name the module in {PLUGINS}."
            )
        if not (isinstance(model_class, type) and issubclass(model_class, Captioner)):
            raise ValueError("it is not an mtsm Captioner")
        # Keras deserialises some of a layer's arguments, and builds whatever class they name.
        unsafe = inspect.signature(keras.Layer.__init__).parameters.keys()
        config = {name: value for name, value in self.config.items() if name not in unsafe}
        if model_class is Captioner:
            config = {name: config[name] for name in _PARTS}
        config |= {"name": str(self.config["name"])} if "name" in self.config else {}
        return model_class.from_config(config | {"dtype": dtype})


def read_member(path: Path, name: str) -> Any:
    """Return the value of a JSON file in the archive. Any damage gives a ValueError."""
    # A failure to read must not pass for damage, so it comes first.
    data = io.BytesIO(path.read_bytes())
    try:
        with zipfile.ZipFile(data) as archive:
            if damaged := archive.testzip():
                raise ValueError(f"{damaged} fails its checksum")
            return json.loads(archive.read(name))
    except MemoryError:
        raise
    except Exception as error:  # zipfile has a type for each damaged field.
        raise ValueError(str(error)) from None


def read_model_spec(path: Path) -> ModelSpec:
    """Return the model's class and configuration, and nothing else that the file holds."""
    document = read_member(path, "config.json")
    return ModelSpec(str(document["registered_name"]), dict(document["config"]))


def read_captioner(path: Path) -> Captioner:
    """Return the model in float32, without an optimiser."""
    model = read_model_spec(path).build()
    load_weights(model, path)
    return model


def load_weights(model: Captioner, path: Path) -> None:
    """Load a `.keras` or `.weights.h5` file of any release, through Keras's public interface."""
    source: Any = path
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            source = io.BytesIO(archive.read(_WEIGHTS))
    with h5py.File(source, "r") as weights:
        if not migrations.is_flat(weights):
            return model.load_weights(path)
        with tempfile.TemporaryDirectory() as folder:
            with Path(folder, _WEIGHTS).open("w+b") as migrated:
                migrations.write_migrated(weights, migrated)
            return model.load_weights(Path(folder, _WEIGHTS))


def write_captioner(model: Captioner, path: Path) -> None:
    """Write a copy: it has no optimiser, which would triple the file, and suits any device."""
    twin = model.copy()
    if not is_registered(type(twin)):
        raise ModelError(
            f"{type(twin).__name__} could not be loaded again. Decorate the class with "
            "`@keras.saving.register_keras_serializable()`."
        )
    try:
        json.dumps(twin.get_config())
    except TypeError as error:
        raise ModelError(
            f"{type(twin).__name__} could not be loaded again: {error}. Give its constructor plain "
            "values, or override `get_config` and `from_config`."
        ) from None
    twin.save(path)
