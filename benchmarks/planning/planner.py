"""Turning a `bench` command into `RunSpec`s. Every check that needs no network runs here."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from benchmarks.config.datasets import open_dataset
from benchmarks.config.overrides import ConstructorSettings, check_keys, parse_overrides, to_json_value
from benchmarks.inference.model_loading import check_weights_finished
from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.discovery import find_runs
from benchmarks.runs.recipe import RunOptions
from benchmarks.runs.spec import RunSpec
from benchmarks.utils.formatting import format_setting
from benchmarks.utils.hashing import hash_json
from datamodules.contract import InputError, create_unknown_name_error
from datamodules.datasets.base import DataUnavailableError
from datamodules.datasets.registry import DATASETS

from .deviations import plan_evaluation
from .experiment import Experiment, ResolvedExperiment
from .fingerprints.code import find_evaluation_changes
from .identity import RunDirectories, create_config
from .initial_weights import (
    CorruptRunError,
    InitialWeights,
    WeightDownload,
    apply_checkpoint_arguments,
    find_model_reference,
    find_weights_file,
)
from .planned_run import PlannedRun
from .run_data import DatasetProvider, TrainingData
from .screening import DatasetScreening
from .selection import BenchRequest, list_named_datasets, select_experiments
from .stored_runs import StoredRuns
from .suite import Suite


class Plan:
    """The `runs` of `request`, each after its parent, and the reason for each `skipped` row, by name."""

    def __init__(self, request: BenchRequest) -> None:
        data_directory = request.data_directory
        self.suite = Suite.load(request.suite)
        self.overrides = parse_overrides(request.overrides)
        for reference in (name for name in request.datasets or [] if name not in DATASETS):
            dataset = open_dataset(reference, data_directory, self.overrides)
            self.suite = self.suite.add_custom_dataset(reference, dataset)

        init = self.overrides.get("init")
        self._fine_tuning_file = find_weights_file(init, data_directory) if self.suite.is_built_in else None
        if self._fine_tuning_file:
            check_weights_finished(self._fine_tuning_file)
            if not (request.models or request.rows):
                model = find_model_reference(str(init), self._fine_tuning_file, request.trust_code)
                request = replace(request, models=[model] if model else None)
        self.request = request

        self.has_errors = False
        """Whether a run was skipped for a corrupt record or a failed download. The exit status is then 2."""
        self.stored_runs = StoredRuns(find_runs(request.output_directory), data_directory)
        screening = DatasetScreening(list_named_datasets(request, self.suite, self.overrides))
        self._provider = DatasetProvider(data_directory, screening, self.stored_runs)
        self._directories = RunDirectories(request.output_directory, self.stored_runs, request.reuse)
        self._runs: dict[tuple[str, str, int], PlannedRun] = {}
        self._downloads: dict[PlannedRun, WeightDownload] = {}

        experiments, self.skipped = select_experiments(request, self.suite, self.overrides, screening)
        self._check_overrides(experiments)
        for seed in request.seeds:
            for experiment in experiments:
                try:
                    self._plan_run(experiment, seed, ())
                except CorruptRunError as error:
                    self.skipped[f"{experiment.name}, seed {seed}"] = str(error)
                    self.has_errors = True
                except DataUnavailableError as error:
                    self.skipped[experiment.name] = str(error)
        self._check_device_count()

    @property
    def runs(self) -> list[PlannedRun]:
        return list(self._runs.values())

    @property
    def runs_by_priority(self) -> list[PlannedRun]:
        """The runs that lead to a published value first. Each still follows its parent."""
        return sorted(self.runs, key=lambda run: not run.has_published_descendant)

    @property
    def dataset_notes(self) -> dict[str, Sequence[str]]:
        return {dataset.name: dataset.notes for dataset in self._provider.datasets.values() if dataset.notes}

    @property
    def pending_downloads(self) -> dict[WeightDownload, list[PlannedRun]]:
        """The absent weight files, each with the runs that need it. A run with a checkpoint needs none."""
        pending: dict[WeightDownload, list[PlannedRun]] = {}
        for run in self.runs:
            if run in self._downloads and run.state == "new":
                pending.setdefault(self._downloads[run], []).append(run)
        return pending

    @cached_property
    def sweep(self) -> str:
        """The W&B group, limited to 128 characters: the suite and the overrides that determine weights."""
        ignored_keys = {"score", *ConstructorSettings(RunOptions).parameters}
        overrides = sorted(to_json_value(self.overrides).items())
        parts = [f"{key}={format_setting(key, value)}" for key, value in overrides if key not in ignored_keys]
        name = " ".join([self.suite.name, *parts])
        return name if len(name) <= 100 else f"{name[:90]}... {hash_json(name)[:6]}"

    def remove_run(self, run: PlannedRun, reason: str) -> None:
        """Skip `run` because of an error, together with the new runs that start from it."""
        for child in run.children:
            if child.state == "new":
                self.remove_run(child, reason)
        self._runs = {key: other for key, other in self._runs.items() if other is not run}
        self.skipped[run.spec.name] = reason
        self.has_errors = True

    def explain_missing_weights(self, experiment: Experiment, file: str) -> str:
        """Return the message for `experiment`, whose initial weights `file` are absent, with the remedies."""
        command = self.request.build_command(experiment, self.suite)
        command += ["--out", str(self.request.output_directory), "--set", "init=null"]
        lines = [f"It starts from {file}, which is not in {self.request.data_directory / 'weights'}."]
        if source := experiment.model.cls.weights_source:
            lines.append(f"Get it from {source}.")
        return "\n".join([*lines, f"Or train from scratch: {shlex.join(command)}"])

    def _check_overrides(self, experiments: list[Experiment]) -> None:
        """Raise `InputError` for an override that none of `experiments` accepts."""
        if experiments:
            check_keys(self.overrides, set().union(*(row.setting_keys for row in experiments)))
        for key, value in self.overrides.items():
            candidates = [row for row in experiments if key in row.setting_keys]
            if candidates and not any(row.accepts_setting(key, value) for row in candidates):
                replace(candidates[0], settings=candidates[0].settings | {key: value}).resolve_settings()

    def _check_device_count(self) -> None:
        for run in self.runs:
            if self.request.devices > 1 and run.state in ("new", "resumable"):
                try:
                    run.spec.recipe.get_accumulation_steps(self.request.devices)
                except InputError as error:
                    raise InputError(f"{run.spec.name}: {error}") from error

    def _plan_run(self, experiment: Experiment, seed: int, dependents: tuple[str, ...]) -> PlannedRun:
        """Plan `experiment` once per seed, after its parent. `dependents` are the rows that wait for it."""
        key = (experiment.name, experiment.model.reference, seed)
        if key in self._runs:
            return self._runs[key]
        settings = self._resolve_settings(experiment)
        training = self._provider.open_training_data(settings)
        initial = self._resolve_initial_weights(settings, seed, (*dependents, experiment.name))
        is_replaced = initial.alternative and not find_weights_file(
            settings.recipe.init, self.request.data_directory
        )
        if is_replaced and initial.file:
            settings = replace(settings, recipe=replace(settings.recipe, init=initial.file.name))
        spec = self._create_spec(experiment, settings, seed, training, initial)
        run = PlannedRun(spec, settings, initial.parent_run)
        try:
            run.directory.validate_files()
        except InputError as error:
            raise CorruptRunError(error) from error
        self._runs[key] = run
        if initial.parent_run:
            initial.parent_run.children.append(run)
        if initial.download:
            self._downloads[run] = initial.download
        return run

    def _resolve_settings(self, experiment: Experiment) -> ResolvedExperiment:
        overrides = dict(self.overrides)
        if overrides.get("init") == experiment.name:  # the row that `--set init=ROW` names keeps its `init`
            del overrides["init"]
        if self._fine_tuning_file:
            experiment = apply_checkpoint_arguments(self._fine_tuning_file, experiment)
        return experiment.apply_overrides(overrides).resolve_settings()

    def _resolve_initial_weights(
        self, settings: ResolvedExperiment, seed: int, dependents: tuple[str, ...]
    ) -> InitialWeights:
        init = settings.recipe.init
        if init is None:
            return InitialWeights()
        if init in dependents:
            raise InputError(f"The init settings form a cycle: {' -> '.join((*dependents, init))}.")
        experiments = {experiment.name: experiment for experiment in self.suite.experiments}
        if init in experiments:
            return InitialWeights.from_run(self._plan_run(experiments[init], seed, dependents))
        model = settings.experiment.model
        data_directory = self.request.data_directory
        if file := find_weights_file(init, data_directory):
            if file != self._fine_tuning_file:
                check_weights_finished(file)
            return InitialWeights.from_file(file, model)
        if "." not in init and "/" not in init:
            raise create_unknown_name_error("row or file of weights", init, experiments)
        if "init" in self.overrides:
            raise InputError(f"--set init={init}: no such file, here or in {data_directory / 'weights'}.")
        if init not in model.cls.alternative_weights:
            raise DataUnavailableError(self.explain_missing_weights(settings.experiment, init))
        return InitialWeights.from_alternative(model.cls.alternative_weights[init], init, data_directory)

    def _create_spec(
        self,
        experiment: Experiment,
        settings: ResolvedExperiment,
        seed: int,
        training: TrainingData,
        initial: InitialWeights,
    ) -> RunSpec:
        """`experiment` is the row as the suite has it, and `settings` include the overrides."""
        model = experiment.model
        needs = settings.requirements
        data_directory = self.request.data_directory
        config, code_changes = create_config(settings, training, seed, initial.fingerprint, data_directory)
        self.stored_runs.match_model(model)
        directory, is_reused = self._directories.find_directory(settings, config)
        has_result = RunDirectory(directory).has_result

        trained_on = training.merge_splits(initial.trained_on)
        training_images = self._provider.hash_training_images(training, initial)
        deviations = training.list_deviations()
        if initial.alternative:
            deviations.append(initial.alternative.deviation)
        deviations += code_changes.deviations

        evaluation_data, skipped = self._provider.open_evaluation_data(
            settings, training, trained_on, has_result
        )
        self.skipped |= skipped
        evaluations = []
        for dataset, entry in evaluation_data:
            changes = find_evaluation_changes(model, needs, config, dataset, code_changes)
            dataset.check_no_leakage(trained_on, entry.split)
            evaluation = plan_evaluation(
                dataset, needs, entry, settings.options, config, deviations, changes, experiment
            )
            if is_reused:
                evaluation.deviations.append("the model's code has changed since the run began")
            evaluations.append(evaluation)
        self._provider.check_files(
            training, evaluation_data, training_images, () if has_result else needs.fields
        )

        source_files = model.project.files if model.project else {}
        return RunSpec(
            name=experiment.name,
            variant=experiment.variant,
            varies=experiment.varies,
            suite=self.suite.name,
            config=config,
            recipe=settings.recipe,
            options=settings.options,
            evaluations=evaluations,
            trained_on=trained_on,
            directory=directory,
            data_directory=data_directory,
            initial_weights=initial.file,
            references=self._provider.references,
            content_hashes=frozenset(training_images),
            data_deviations=deviations,
            sweep=self.sweep,
            command=(*self.request.build_command(experiment, self.suite), "--seeds", str(seed)),
            code_changes=code_changes,
            source_digests={path: file.digest for path, file in source_files.items()},
            trust_code=self.request.trust_code,
            fingerprint_updates=self.stored_runs.get_updates(directory),
        )
