"""The schema of `dataset.yaml`, which states what cannot be inferred from the files."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    WrapValidator,
)

from datamodules.contract import IGNORE_INDEX, MIN_DEPTH_METERS, InputError, create_unknown_name_error
from datamodules.io.files import list_children
from datamodules.io.text import read_yaml_file

from .masks import MaskValue, parse_mask_value

CONFIG_FILE_NAME = "dataset.yaml"
CONFIG_FILE_PATTERN = re.compile(r"dataset\.ya?ml(\.txt)?", re.IGNORECASE)


def _stringify_scalar(value: object) -> object:
    """YAML parses a name such as `1984` or `true` as another type."""
    return value if value is None or isinstance(value, list | dict) else str(value).strip()


def _check_unique(values: Any, validate: Callable[[Any], Any]) -> Any:
    validated = validate(values)
    if len(set(validated)) < len(values):
        raise ValueError("each class must be listed once")
    return validated


def _wrap_in_list(value: object) -> object:
    if str(value).lower() == "none":
        return []
    return value if isinstance(value, list) else [value]


def _normalize_directory(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./").strip("/")


Name = Annotated[str, Field(min_length=1), BeforeValidator(_stringify_scalar)]
DirectoryName = Annotated[Name, AfterValidator(_normalize_directory)]
IdOrColor = Annotated[MaskValue, BeforeValidator(parse_mask_value)]
PositiveNumber = Annotated[float, Field(gt=MIN_DEPTH_METERS, allow_inf_nan=False), BeforeValidator(str)]
ClassNames = Annotated[
    Annotated[list[Name], Field(min_length=2, max_length=IGNORE_INDEX), Tag("list")]
    | Annotated[dict[IdOrColor, Name], Field(min_length=2), Tag("dict")],
    Discriminator(
        lambda value: type(value).__name__,
        custom_error_type="class_names",
        custom_error_message="Expected two or more names, as [sky, road] or as lines such as '7: road'",
    ),
    WrapValidator(_check_unique),
]


class DatasetConfig(BaseModel, extra="forbid"):
    """The keys of `dataset.yaml`, as docs/custom-data.md describes them. None means inferred."""

    classes: ClassNames | None = None
    void: Annotated[list[IdOrColor] | None, BeforeValidator(_wrap_in_list)] = None
    threshold: Annotated[PositiveNumber, Field(lt=256)] | None = None
    units_per_metre: PositiveNumber | None = None
    max_depth: PositiveNumber | None = None
    videos: bool | None = None
    images: DirectoryName | None = None
    masks: DirectoryName | None = None
    depth: DirectoryName | None = None
    lists: DirectoryName | None = None
    _path: Path

    @property
    def path(self) -> Path:
        """The file that was read, or where it would be created."""
        return self._path

    @classmethod
    def from_directory(cls, root: Path) -> Self:
        """Read and validate the config file in `root`, if there is one."""
        paths = [path for path in list_children(root) if CONFIG_FILE_PATTERN.fullmatch(path.name)]
        if len(paths) > 1:
            raise InputError(f"Both {paths[0]} and {paths[1]} configure the dataset. Keep one.")
        path = paths[0] if paths else root / CONFIG_FILE_NAME
        document = (read_yaml_file(path) if paths else None) or {}
        if not isinstance(document, dict):
            raise InputError(f"{path}: expected lines such as 'void: 0', with a space after each colon.")
        for key in document:
            if key not in cls.model_fields:
                raise InputError(f"{path}: {create_unknown_name_error('key', str(key), cls.model_fields)}")
        try:
            config = cls.model_validate(document)
        except ValidationError as error:
            details = error.errors()[0]
            key, reason = details["loc"][0], details["msg"].removeprefix("Value error, ")
            raise InputError(f"{path}: {key}={document[key]!r:.80} is invalid: {reason}.") from error
        config._path = path
        return config

    def format_draft(self, lines: Iterable[str]) -> str:
        """Return the end of an error message, which proposes the YAML `lines` for the config file."""
        action = "add it to" if self.model_fields_set else "save it as"
        draft = "".join(f"  {line}\n" for line in lines)
        return f"Correct this draft if needed, and {action} {self.path}:\n\n{draft}"
