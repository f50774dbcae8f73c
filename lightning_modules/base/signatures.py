"""Constructor parameters of a class whose annotations may name types that only a type checker imports."""

import inspect
import sys
from typing import Any


def list_parameters(cls: type) -> list[inspect.Parameter]:
    """Return the constructor's parameters after `self`. If one annotation is undefined, all are strings."""
    constructor = cls.__init__  # type: ignore[misc]
    try:
        signature = inspect.signature(constructor, eval_str=True)
    except NameError:
        options: dict[str, Any] = {}
        if sys.version_info >= (3, 14):  # which evaluates annotations on access
            from annotationlib import Format

            options["annotation_format"] = Format.STRING
        signature = inspect.signature(constructor, **options)
    return list(signature.parameters.values())[1:]
