"""Resolving models: built-in ones by scanning `lightning_modules`, and custom ones by their file."""

import importlib
import inspect
import os
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import lightning_modules
from benchmarks.utils.hashing import hash_json
from benchmarks.utils.user_code.loading import load_project
from benchmarks.utils.user_code.project import Project
from datamodules.contract import InputError, create_unknown_name_error
from lightning_modules.base.module import BenchmarkModule, Needs

from .source_digests import find_local_edits


class ModelRecord(Protocol):
    """The fields of a `RunRecord` that locate its model."""

    @property
    def config(self) -> dict[str, Any]: ...
    @property
    def model_file(self) -> str | None: ...


@dataclass(frozen=True)
class ModelEntry:
    """A model class, with the names and the code that identify it."""

    name: str
    """A built-in name, or `mine.py:Fcn` without its directory."""
    reference: str
    """The same with its directory, as `--models` takes it."""
    cls: type[BenchmarkModule]
    project: Project | None = None
    """The code of a custom model."""

    def get_run_name(self, dataset: str) -> str:
        """Return the default name of a run on `dataset`."""
        return f"{self.name.rpartition(':')[2]}_{dataset}"

    def parse_arguments(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the constructor's keyword arguments, from the `model.` keys of `settings`."""
        from .overrides import ConstructorSettings  # imports pydantic, which `make gpu-check` runs without

        return ConstructorSettings(self.cls, "model.").parse_arguments(settings)

    def get_requirements(self, settings: Mapping[str, Any]) -> Needs:
        """Return the inputs and tasks that the model has with `settings`, without building it."""
        return self.cls.needs(**self.parse_arguments(settings))

    @property
    def fingerprint(self) -> str:
        """The digest of a custom model's source, or of a built-in name. `CodeChanges` extends it."""
        return self.project.fingerprint if self.project else hash_json(self.name)

    @cached_property
    def library_modules(self) -> set[str]:
        """The modules of densebench that the model inherits from or imports directly."""
        imported = self.project.library_imports if self.project else set()
        return imported | {cls.__module__ for cls in self.cls.__mro__}

    @property
    def versions(self) -> list[str]:
        """The versions above 1 of the built-in models that this one is, or imports code from."""
        models = [self]
        if self.project:
            packages = {_get_package(name) for name in self.library_modules}
            built_in = discover_built_in_models().values()
            models = [model for model in built_in if _get_package(model.cls.__module__) in packages]
        versions = {model.name: model.cls.model_version for model in models}
        return [f"{name} {version}" for name, version in sorted(versions.items()) if version > 1]


def _get_package(module_name: str) -> str:
    return ".".join(module_name.split(".")[:2])


@cache
def discover_built_in_models() -> dict[str, ModelEntry]:
    """Return every class with a `name` that a subpackage of `lightning_modules` exports, by that name."""
    find_local_edits()  # cached now, so that it describes the source that is imported below
    models: dict[str, ModelEntry] = {}
    for module_info in pkgutil.iter_modules(lightning_modules.__path__, "lightning_modules."):
        if module_info.ispkg:
            package = importlib.import_module(module_info.name)
            classes = [cls for cls in _list_model_classes(package).values() if "name" in vars(cls)]
            classes.sort(key=lambda cls: inspect.getsourcelines(cls)[1])
            models |= {cls.name: ModelEntry(cls.name, cls.name, cls) for cls in classes}
    return models


def _list_model_classes(module: ModuleType) -> dict[str, type[BenchmarkModule]]:
    return {
        name: cls
        for name, cls in inspect.getmembers(module, inspect.isclass)
        if issubclass(cls, BenchmarkModule)
    }


def find_model(reference: str, directory: Path = Path()) -> ModelEntry:
    """Return the model `reference`: a built-in name, or `file.py:Class` relative to `directory`."""
    if reference in discover_built_in_models():
        return discover_built_in_models()[reference]
    file, colon, class_name = reference.rpartition(":")
    if not colon:
        raise create_unknown_name_error("model", reference, [*discover_built_in_models(), "file.py:Class"])
    return _get_user_model(load_project((directory / Path(file).expanduser()).resolve()), class_name)


def find_stored_model(run_directory: Path, record: ModelRecord, trust_code: bool) -> ModelEntry:
    """Return the model of the run whose `run.json` is `record`: a built-in one, or the run's copy."""
    file, colon, class_name = record.config["model"].rpartition(":")
    if not colon:
        return find_model(class_name)
    root = run_directory.resolve()
    path = Path(os.path.normpath(root / (record.model_file or file)))
    if not path.is_relative_to(root):
        raise InputError(f"{run_directory}: run.json names the model file {path}, which is outside the run.")
    return _get_user_model(load_project(path, trust_code, root), class_name)


def _get_user_model(project: Project, class_name: str) -> ModelEntry:
    path, classes = project.entry_path, _list_model_classes(project.module)
    if class_name in vars(project.module) and not (class_name in classes and classes[class_name].tasks):
        raise InputError(
            f"{path}: {class_name} is not a subclass of SegmentationModule, DepthModule or VideoModule."
        )
    if class_name not in classes:
        raise InputError(f"{path}: {create_unknown_name_error('model', class_name, classes)}")
    return ModelEntry(f"{path.name}:{class_name}", f"{path}:{class_name}", classes[class_name], project)
