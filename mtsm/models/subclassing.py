"""What a user's subclass has changed, and whether a stored model can find the class again."""

import inspect
from typing import Any

import keras


def override_depth(cls: type, *methods: str) -> int:
    """Return how far up the method resolution order the first of these methods is defined."""
    return next(i for i, base in enumerate(cls.__mro__) if vars(base).keys() & methods)


def overrides(cls: type, base: type, *methods: str) -> bool:
    """Say whether a subclass of `base` has its own version of any of these methods."""
    return any(getattr(cls, name) is not getattr(base, name) for name in methods)


def is_registered(cls: type) -> bool:
    """Say whether the class was given to `keras.saving.register_keras_serializable`."""
    return bool(keras.saving.get_registered_name(cls) != cls.__name__)


def overridden_names(cls: type, base: type) -> set[str]:
    """Return the names of `base` that the classes below it define again."""
    below = (one for one in cls.__mro__ if one not in base.__mro__)
    return {name for one in below for name in vars(one) if hasattr(base, name)}


def own_arguments(cls: type, base: type, args: Any, kwargs: Any) -> dict[str, Any]:
    """Return the arguments of a constructor's call that neither `base` nor Keras knows."""
    names = [
        name for name, one in _parameters(cls).items() if one.kind is one.POSITIONAL_OR_KEYWORD
    ]
    known = _parameters(base).keys() | _parameters(keras.Layer).keys()
    given = dict(zip(names, args, strict=False)) | kwargs
    return {name: value for name, value in given.items() if name not in known}


def accepted_arguments(cls: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return those that the constructor takes: it need not pass `name` and the like on."""
    parameters = _parameters(cls)
    if any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters}


def _parameters(cls: type) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(cls.__init__).parameters.items())[1:])  # type: ignore[misc]
