"""Parsing `--set`, and converting flat settings to the types that constructors declare."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from datamodules.contract import InputError, create_unknown_name_error
from datamodules.io.text import parse_yaml
from lightning_modules.base.signatures import list_parameters


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """Parse the `KEY=VALUE` strings in `overrides`. Values are YAML."""
    parsed = {}
    for override in overrides:
        key, separator, text = override.partition("=")
        if not separator:
            raise InputError(f"--set takes KEY=VALUE, not '{override}'.")
        try:
            parsed[key.strip()] = None if key == "init" and text.lower() == "none" else parse_yaml(text)
        except InputError as error:
            raise InputError(
                f"--set {override}: the value is not valid YAML. Write a list as [1,2]."
            ) from error
    return parsed


@dataclass(frozen=True)
class ConstructorSettings:
    """The parameters of `constructor` as settings, with the keys `prefix + name`."""

    constructor: type
    prefix: str = ""

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """By key. With a `prefix`, the first parameter is omitted: it receives the data."""
        parameters = list_parameters(self.constructor)[1 if self.prefix else 0 :]
        return {
            self.prefix + parameter.name: self._resolve_annotation(parameter)
            for parameter in parameters
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }

    def _resolve_annotation(self, parameter: inspect.Parameter) -> inspect.Parameter:
        if not isinstance(parameter.annotation, str):
            return parameter
        namespace = inspect.unwrap(self.constructor.__init__).__globals__  # type: ignore[misc]
        try:
            return parameter.replace(annotation=eval(parameter.annotation, namespace))
        except NameError as error:
            raise InputError(
                f"{self.constructor.__name__}: the annotation of {parameter.name} converts its setting, but "
                f"{error}. Import that name outside `if TYPE_CHECKING`."
            ) from error

    @property
    def defaults(self) -> dict[str, Any]:
        defaults = {key: parameter.default for key, parameter in self.parameters.items()}
        return {key: value for key, value in defaults.items() if value is not inspect.Parameter.empty}

    def parse_arguments(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the constructor's keyword arguments from `settings`, converted. Other keys are ignored."""
        if missing := self.parameters.keys() - settings.keys() - self.defaults.keys():
            raise InputError(f"{self.constructor.__name__} needs a value for {', '.join(sorted(missing))}.")
        json_defaults = to_json_value(self.defaults)
        arguments = {}
        for key, parameter in self.parameters.items():
            if key not in settings:
                continue
            if (
                key,
                settings[key],
            ) in json_defaults.items():  # a config also lists non-JSON defaults, by name
                arguments[parameter.name] = parameter.default
            else:
                arguments[parameter.name] = validate_value(key, settings[key], parameter.annotation)
        return arguments

    def accepts_value(self, key: str, value: Any) -> bool:
        """Return whether `value` is valid for the parameter `key`."""
        try:
            validate_value(key, value, self.parameters[key].annotation)
        except InputError:
            return False
        return True


def to_json_value(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` as JSON-compatible types. A class or a function becomes its name."""
    return to_jsonable_python(
        values, fallback=lambda value: getattr(value, "__qualname__", type(value).__name__)
    )


def validate_value(key: str, value: Any, annotation: Any) -> Any:
    """Return `value` converted to `annotation`, or raise `InputError` that names `key`."""
    if annotation is inspect.Parameter.empty:
        return value
    try:
        (converted,) = _create_list_adapter(annotation).validate_python([value])
    except ValidationError as error:
        first = error.errors()[0]
        location = ".".join(part for part in first["loc"][1:] if isinstance(part, str) and "[" not in part)
        cause = f"{location}: {first['msg']}" if location else first["msg"]
        raise InputError(f"{key} cannot be {value!r}. {cause}.") from error
    if isinstance(value, bool) and not isinstance(converted, bool):  # pydantic would convert it to 1 or 0
        raise InputError(f"{key} cannot be {value!r}. Input should be a number.")
    return converted


@cache
def _create_list_adapter(annotation: Any) -> TypeAdapter[Any]:
    """The value is wrapped in a list, because pydantic takes no configuration for a bare dataclass."""
    return TypeAdapter(list[annotation], config=ConfigDict(arbitrary_types_allowed=True, extra="forbid"))


def check_keys(keys: Iterable[str], known_keys: Collection[str]) -> None:
    """Raise `InputError` for the first of `keys` that is not in `known_keys`."""
    for key in keys:
        if key not in known_keys:
            raise create_unknown_name_error("setting", str(key), set(known_keys))
