"""Planning the `evaluate` command: one evaluation of a finished run, or of weights trained elsewhere."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from benchmarks.config.datasets import (
    find_dataset_class,
    get_dataset_file,
    get_dataset_name,
    open_dataset,
    resolve_data_directory,
    resolve_dataset_reference,
    shorten_reference,
)
from benchmarks.config.models import ModelEntry, find_model, find_stored_model
from benchmarks.config.overrides import (
    ConstructorSettings,
    check_keys,
    parse_overrides,
    to_json_value,
    validate_value,
)
from benchmarks.inference.model_loading import check_weights_finished, read_finished_run
from benchmarks.runs.checkpoints import get_training_cost
from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.recipe import RunOptions
from benchmarks.runs.record import RunRecord
from benchmarks.runs.schema import Cost
from benchmarks.runs.spec import CodeChanges
from benchmarks.utils.file_cache import compute_cached, hash_file
from benchmarks.utils.files import sanitize_file_name
from benchmarks.utils.hardware import PrecisionName
from benchmarks.utils.user_code.loading import load_project
from datamodules.contract import InputError
from datamodules.custom.images import CustomImageDataset
from datamodules.datasets.registry import DATASETS
from datamodules.errors import raise_collected_errors
from datamodules.validation.preflight import TRAINING_IMAGE_DESCRIPTION, PreflightChecker
from lightning_modules.base.checkpoint import read_checkpoint

from .deviations import plan_evaluation
from .experiment import EvaluationConfig
from .fingerprints.arguments import hash_argument_files
from .fingerprints.code import find_evaluation_changes, find_training_changes
from .run_differences import find_changed_model_inputs, list_change_notices
from .stored_runs import StoredRuns

EVALUATION_OPTIONS = ("scoring_size", "scoring_images", "precision", "workers")


@dataclass(frozen=True)
class EvaluateRequest:
    """The arguments of `evaluate`."""

    run_directory: Path | None
    model: str | None
    weights: Path | None
    dataset: str | None
    split: str | None
    data_directory: Path | None
    output_directory: Path | None
    overrides: list[str]
    multi_scale: bool | tuple[float, ...]
    window: bool | tuple[int, int]
    trust_code: bool


@dataclass(frozen=True)
class TrainedWeights:
    """The weights at `path`, and what is known about their training. `run` is None for `--weights`."""

    model: ModelEntry
    path: Path
    run: RunDirectory | None
    record: RunRecord
    training_cost: Cost
    metadata: dict[str, Any]
    """The checkpoint's `densebench` entry, or empty. The tensors are not kept in memory."""

    @classmethod
    def from_request(cls, request: EvaluateRequest) -> Self:
        """Read the run directory, or else the `--weights` file, that `request` names."""
        if request.run_directory and not (request.model or request.weights):
            run, record, checkpoint = read_finished_run(request.run_directory)
            model = find_stored_model(run.path, record, request.trust_code)
            return cls(
                model,
                run.checkpoint_path,
                run,
                record,
                get_training_cost(checkpoint),
                checkpoint["densebench"],
            )
        if request.run_directory or not (request.model and request.weights and request.dataset):
            raise InputError("evaluate takes a run directory, or else --model, --weights and --dataset.")
        path = request.weights
        check_weights_finished(path)
        model = find_model(request.model)
        metadata = read_checkpoint(path).get("densebench", {})
        data_directory = resolve_data_directory(request.data_directory)
        dataset_name = get_dataset_name(resolve_dataset_reference(request.dataset, Path(), data_directory))
        config = {"model": model.name, "dataset": dataset_name, "seed": None, "weights": path.name}
        config |= {f"model.{name}": value for name, value in metadata.get("arguments", {}).items()}
        record = RunRecord(
            name=model.get_run_name(dataset_name),
            config=config | {"fingerprints": {"weights": hash_file(path)}},
            options={"scoring_size": metadata.get("scoring_size")},
            trained_on=RunDirectory(path.parent).trained_on,
            reused_by=[],
        )
        return cls(model, path, None, record, {}, metadata)


class EvaluationPlan:
    """The `evaluation` of `weights` on `dataset` that `request` asks for. `record` is the result's header."""

    def __init__(self, request: EvaluateRequest) -> None:
        self.request = request
        self.weights = TrainedWeights.from_request(request)
        model, run, record = self.weights.model, self.weights.run, self.weights.record
        overrides = parse_overrides(request.overrides)
        self._data_directory = Path(record.data_directory)
        if request.data_directory:
            self._data_directory = resolve_data_directory(request.data_directory)
        self._reference = self._resolve_dataset_reference()
        model_settings = ConstructorSettings(model.cls, "model.")
        data_settings = ConstructorSettings(find_dataset_class(self._reference), "data.")
        check_keys(
            overrides,
            [*EVALUATION_OPTIONS, *data_settings.parameters, *([] if run else model_settings.parameters)],
        )
        validate_value("precision", overrides.get("precision"), PrecisionName | None)
        self.options = RunOptions(
            **ConstructorSettings(RunOptions).parse_arguments(record.options | overrides)
        )

        settings = record.config | overrides
        is_training_dataset = get_dataset_name(self._reference) == record.dataset_name
        self.dataset = open_dataset(
            self._reference, self._data_directory, settings if is_training_dataset else overrides
        )
        stored_split = record.split if is_training_dataset else None
        split = request.split or stored_split or self.dataset.get_default_evaluation_split()
        self.model_arguments = model.parse_arguments(settings)
        needs = model.cls.needs(**self.model_arguments)
        self.dataset.items(split)
        self.dataset.require_fields(needs.fields, model.name)

        config = record.config
        if not run:
            config = config | to_json_value(model_settings.defaults | data_settings.defaults) | settings
            config.pop("precision", None)  # it describes the evaluation, and not these weights
        training_changes = find_training_changes(model, needs, config, self._list_training_datasets())
        changes = find_evaluation_changes(model, needs, config, self.dataset, training_changes)
        if run:
            self.record = self._update_fingerprints(run)
            differences = find_changed_model_inputs(self.record, model, training_changes)
            deviations = [f"{name} has changed since the run began" for name in differences]
            deviations += record.data_deviations
            changes = replace(changes, versions=(*changes.versions, *differences.values()))
        else:
            self.record = self._add_fingerprints(config, training_changes)
            deviations = ["the weights were trained elsewhere", *training_changes.deviations]

        self.dataset.check_no_leakage(record.trained_on, split)
        entry = EvaluationConfig(split, request.multi_scale, request.window)
        self.evaluation = plan_evaluation(
            self.dataset, needs, entry, self.options, self.record.config | overrides, deviations, changes
        )
        is_same_data = is_training_dataset and overrides.keys().isdisjoint(data_settings.parameters)
        training_dataset = self.dataset if is_same_data else None
        self.notices = (
            list_change_notices(run, self.record, model, training_dataset, self.evaluation) if run else []
        )

    def check_no_duplicates(self) -> None:
        """Raise `InputError` if the evaluated split has a custom image that the weights were trained on."""
        images = dict.fromkeys(
            RunDirectory(self.weights.path.parent).content_hashes, TRAINING_IMAGE_DESCRIPTION
        )
        with raise_collected_errors() as errors:
            PreflightChecker(compute_cached).check_no_duplicates(
                self.dataset, self.evaluation.split, images, errors
            )

    def choose_result_directory(self) -> Path:
        """Return an unused directory in the run, or under `--out` if that is not the run's parent."""
        directory, parent = self.weights.run, self.request.output_directory
        if not directory or (parent and parent.resolve() != directory.path.resolve().parent):
            name = f"{sanitize_file_name(self.record.name)}_weights_{hash_file(self.weights.path)[:10]}"
            directory = RunDirectory((parent or Path("runs")) / name)
        has_record = directory.record_path.exists()
        return directory.choose_result_directory(self.evaluation.directory_name, allow_root=not has_record)

    def build_command(self) -> tuple[str, ...]:
        """Return the arguments of a command that repeats this evaluation."""
        request, views = self.request, self.evaluation.views
        source = ["--model", request.model, "--weights", request.weights]
        command = ["densebench", "evaluate", *([request.run_directory] if request.run_directory else source)]
        command += ["--dataset", shorten_reference(self._reference), "--split", self.evaluation.split]
        if request.data_directory:
            command += ["--data", request.data_directory]
        for flag, values in (("--multi-scale", views.scales), ("--window", views.window)):
            if values:
                command += [flag, ",".join(map(str, values))]
        for override in request.overrides:
            command += ["--set", override]
        return tuple(map(str, command))

    def _resolve_dataset_reference(self) -> str:
        """Return `--dataset`, or else the run's dataset. A custom directory is then taken from `--data`."""
        if self.request.dataset:
            return resolve_dataset_reference(self.request.dataset, Path(), self._data_directory)
        name = self.weights.record.dataset_name
        stored = self.weights.record.references.get(name, name)
        parent = self.request.data_directory
        if parent and stored not in DATASETS and not get_dataset_file(stored):
            is_dataset_root = get_dataset_name(str(parent.absolute())) == name
            stored = str(parent if is_dataset_root else parent / Path(stored).name)
        reference = resolve_dataset_reference(stored, Path())
        if file := get_dataset_file(reference):  # the run names it, not the user, so it must be trusted
            load_project(file, self.request.trust_code)
        return reference

    def _list_training_datasets(self) -> list[Any]:
        """Return the training datasets, as classes where they are not open."""
        names = filter(None, (self.weights.record.dataset_name, self.weights.record.config.get("mix")))
        return [
            self.dataset if name == self.dataset.name else DATASETS.get(name, CustomImageDataset)
            for name in names
        ]

    def _update_fingerprints(self, run: RunDirectory) -> RunRecord:
        """Save the content digests of a run of 0.8.0 that has none yet. Return the record with them."""
        stored_runs = StoredRuns([run], self._data_directory)
        if not self.weights.model.project:  # the run's copy may lack modules that the original imports
            stored_runs.match_model(self.weights.model)
        stored_runs.match_dataset(self._reference)
        stored_runs.save_updates()
        return replace(self.weights.record, config=stored_runs.runs[run.path].config)

    def _add_fingerprints(self, config: dict[str, Any], changes: CodeChanges) -> RunRecord:
        """Return the record of `--weights` with `config`, and fingerprints of the code and argument files."""
        fingerprints = config["fingerprints"] | {"code": changes.apply_to(self.weights.model.fingerprint)}
        fingerprints |= hash_argument_files(config, self._data_directory)
        return replace(self.weights.record, config=config | {"fingerprints": fingerprints})
