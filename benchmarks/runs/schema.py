"""Reading and writing the JSON files of a run, and the schemas of their parts. Unknown keys are allowed."""

import json
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import (
    Field,
    FiniteFloat,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
    StringConstraints,
    TypeAdapter,
    ValidationError,
)

from benchmarks.utils.files import write_atomically
from datamodules.contract import InputError

FORMAT_VERSION = 1

OptionalAmount = Annotated[FiniteFloat, Field(ge=0)] | None
Base64Webp = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9+/=]+$")]
FingerprintUpdates = dict[str, dict[str, str]]
"""For each fingerprint key, the current value by the stored one. An absent fingerprint is stored as ""."""

_get_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class RequiredConfig(TypedDict):
    """The keys of a run's `config` that readers rely on. `seed` is None for weights trained elsewhere."""

    model: str
    dataset: str
    seed: int | None
    steps: NotRequired[PositiveInt]
    fingerprints: dict[str, str | None]


class EvaluationIdentity(TypedDict):
    """All that determines an evaluation's metrics, given the weights. Keys that do not apply are absent."""

    dataset: str
    protocol: str
    split: str
    images: PositiveInt
    size: NotRequired[int | list[int] | None]
    fingerprint: str
    depth: NotRequired[str]
    scales: NotRequired[list[float]]
    window: NotRequired[list[int]]
    precision: NotRequired[str]
    code: NotRequired[str]


class Cost(TypedDict, total=False):
    """The cost of training, and of inference in one evaluation."""

    seconds: OptionalAmount
    processor_seconds: OptionalAmount
    peak_memory_mb: OptionalAmount
    resumed_at: list[int]
    parameters: OptionalAmount
    gflops: OptionalAmount
    frames_a_second: OptionalAmount


class Environment(TypedDict):
    """The software and the hardware of an evaluation."""

    versions: dict[str, str]
    commit: NotRequired[str | None]
    device: str
    devices: NotRequired[int]
    precision: str


class UpdatesFile(TypedDict):
    """The content of `fingerprints.json`."""

    updates: FingerprintUpdates


class UnreadableSamples(TypedDict):
    """The content of `unreadable.json`: for `data` and `mix`, the digest of each undecodable sample."""

    samples: dict[str, dict[str, str]]


class GalleryCase(TypedDict):
    """One sample's thumbnails. `legend` maps class names to RGB colors."""

    id: str
    score: FiniteFloat | None
    size: Annotated[list[PositiveInt], Field(min_length=2, max_length=2)]
    legend: dict[str, Annotated[list[NonNegativeInt], Field(min_length=3, max_length=3)]]
    photo: Base64Webp
    truth: Base64Webp
    prediction: Base64Webp


class GalleryCases(TypedDict):
    """The evenly spaced samples and the worst cases of one task."""

    samples: list[GalleryCase]
    worst: list[GalleryCase]


class GalleryFile(TypedDict):
    """The content of `gallery.json`, by primary metric."""

    metrics: dict[str, GalleryCases]


def require_schema(schema: Any) -> PlainValidator:
    """Return a validator that checks a value against `schema`, and keeps its types and key order."""

    def check_value(value: Any) -> Any:
        _get_adapter(schema).validate_python(value, strict=True)
        return value

    return PlainValidator(check_value)


def write_json(path: Path, document: dict[str, Any]) -> None:
    """Write `document` and the format version to `path` atomically. NaN becomes null."""
    text = json.dumps({"format": FORMAT_VERSION} | _replace_nan(document), indent=2)
    with write_atomically(path) as file:
        file.write(f"{text}\n".encode())


def read_json(path: Path, schema: type = dict) -> dict[str, Any]:
    """Return the document at `path`. Raise `InputError` if its format differs or it violates `schema`."""
    try:
        document = json.loads(path.read_bytes())
        version = document["format"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise create_corruption_error(path, repr(error)) from error
    if version != FORMAT_VERSION:
        raise InputError(f"{path}: has format {version}, expected {FORMAT_VERSION}. Upgrade densebench.")
    parse_document(path, document, schema, strict=True)
    return document


def parse_document[T](path: Path, document: dict[str, Any], schema: type[T], strict: bool = False) -> T:
    """Convert `document` to `schema`, or raise `InputError` that names `path` and the invalid key."""
    try:
        return _get_adapter(schema).validate_python(document, strict=strict)
    except ValidationError as error:
        first = error.errors()[0]
        raise create_corruption_error(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error


def create_corruption_error(path: Path, cause: str) -> InputError:
    """Return the error for a file of a run that cannot be parsed because of `cause`."""
    return InputError(f"{path}: is corrupt ({cause}). Move it away to have it recreated.")


def _replace_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_nan(element) for key, element in value.items()}
    if isinstance(value, list):
        return [_replace_nan(element) for element in value]
    return None if isinstance(value, float) and math.isnan(value) else value
