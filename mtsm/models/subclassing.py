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


def own_arguments(cls: type, base: type, args: Any, kwargs: Any) -> dict[str, Any]:
    """Return the arguments of a constructor's call that `base` knows nothing of."""
    signature = inspect.signature(cls.__init__)  # type: ignore[misc]
    known = inspect.signature(base.__init__).parameters.keys() | {"name", "dtype"}  # type: ignore[misc]
    return {
        name: value
        for name, value in signature.bind_partial(None, *args, **kwargs).arguments.items()
        if name not in known and signature.parameters[name].kind not in _VARIADIC
    }


_VARIADIC = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
