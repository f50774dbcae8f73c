"""Opening and checking the datasets that the runs of a plan train and evaluate on."""

from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.config.datasets import open_dataset, resolve_dataset_reference
from datamodules.contract import InputError
from datamodules.datasets.base import DataUnavailableError, DenseDataset
from datamodules.datasets.registry import DATASETS
from datamodules.errors import raise_collected_errors
from datamodules.validation.preflight import TRAINING_IMAGE_DESCRIPTION

from .experiment import EvaluationConfig, ResolvedExperiment
from .fingerprints.data import summarize_split
from .initial_weights import InitialWeights
from .screening import DatasetScreening, InvalidDatasetError
from .stored_runs import StoredRuns

Evaluations = list[tuple[DenseDataset, EvaluationConfig]]


@dataclass(frozen=True)
class TrainingData:
    """The `splits` of `dataset` that a run trains on, and the dataset whose `train` split is mixed in."""

    dataset: DenseDataset
    splits: str
    mix: DenseDataset | None

    @property
    def sources(self) -> list[tuple[DenseDataset, str]]:
        return [(self.dataset, self.splits), *([(self.mix, "train")] if self.mix else [])]

    def list_deviations(self) -> list[str]:
        """Describe how the data differs from the official splits."""
        deviations = list(summarize_split(self.dataset, self.splits).deviations)
        if self.mix:
            deviations += [
                f"{self.mix.name} has {text}" for text in summarize_split(self.mix, "train").deviations
            ]
        return deviations

    def merge_splits(self, inherited: dict[str, list[str]]) -> dict[str, list[str]]:
        """Return the training splits by dataset, added to the `inherited` ones of the initial weights."""
        merged = dict(inherited)
        for dataset, splits in self.sources:
            merged[dataset.name] = sorted({*merged.get(dataset.name, []), splits})
        return merged


class DatasetProvider:
    """Opens each dataset once per set of arguments, so that a plan lists its files once."""

    def __init__(self, data_directory: Path, screening: DatasetScreening, stored_runs: StoredRuns) -> None:
        self._data_directory = data_directory
        self._screening = screening
        self._stored_runs = stored_runs
        self.datasets: dict[str, DenseDataset] = {}
        self.references: dict[str, str] = {}
        """The references of the custom datasets, by name."""

    def _open_dataset(self, name: str, settings: ResolvedExperiment | None = None) -> DenseDataset:
        reference = resolve_dataset_reference(name, Path(), self._data_directory)
        key = repr((reference, settings.data_arguments if settings else {}))
        if key not in self.datasets:
            values = settings.experiment.settings if settings else {}
            self.datasets[key] = open_dataset(reference, self._data_directory, values)
            self._stored_runs.match_dataset(reference)
        if reference not in DATASETS:
            self.references |= dict.fromkeys({name, self.datasets[key].name} - {reference}, reference)
        return self.datasets[key]

    def open_training_data(self, settings: ResolvedExperiment) -> TrainingData:
        """Return the training data of `settings`. Raise `InputError` if its model cannot train on it."""
        recipe = settings.recipe
        dataset = self._open_dataset(settings.experiment.dataset, settings)
        self._screening.check_splits(dataset, recipe.train)
        dataset.items(recipe.train)
        if settings.options.validations:
            self._screening.check_validation_split(dataset, recipe.train)
        fields = settings.requirements.fields
        self._screening.check_fields(dataset, fields)
        _check_trainable(settings, dataset)
        mix = self._open_dataset(recipe.mix) if recipe.mix else None
        if mix:
            self._screening.check_splits(mix, "train")
            self._screening.check_fields(mix, fields)
            dataset.check_mix_compatible(mix, fields)
            mix.items("train")
        return TrainingData(dataset, recipe.train, mix)

    def open_evaluation_data(
        self,
        settings: ResolvedExperiment,
        training: TrainingData,
        trained_on: dict[str, list[str]],
        has_result: bool,
    ) -> tuple[Evaluations, dict[str, str]]:
        """Return the evaluations that can run, and the reasons for those on absent or invalid other data.

        Raise `DataUnavailableError` if none can run. Headers are not read if the run already `has_result`.
        """
        name = settings.experiment.name
        fields = settings.requirements.fields
        for dataset, splits in [] if has_result else training.sources:
            self._screening.check_headers(dataset, splits, fields)
        evaluations, skipped = [], {}
        for config in settings.evaluations:
            is_transfer = config.dataset not in (None, training.dataset.name)
            dataset = self._open_dataset(str(config.dataset)) if is_transfer else training.dataset
            split = config.split or dataset.get_default_evaluation_split()
            try:
                self._screening.check_splits(dataset, split, trained_on.get(dataset.name, []))
                if dataset.info.classes != training.dataset.info.classes:
                    raise InputError(
                        f"{name} cannot be evaluated on {dataset.name}, which has other classes."
                    )
                self._screening.check_fields(dataset, fields)
                dataset.require_fields(fields, settings.experiment.model.name)
                dataset.items(split)
                if not has_result:
                    self._screening.check_headers(dataset, split, fields)
                evaluations.append((dataset, replace(config, split=split)))
            except DataUnavailableError as error:
                if dataset is training.dataset and isinstance(error, InvalidDatasetError):
                    raise
                skipped[f"{name} on {dataset.name} {split}"] = str(error)
        if skipped and not evaluations:
            raise DataUnavailableError(next(iter(skipped.values())))
        return evaluations, skipped

    def hash_training_images(self, training: TrainingData, initial: InitialWeights) -> dict[str, object]:
        """Return a description, by content hash, of each custom image of `training` and of `initial`."""
        images: dict[str, object] = dict.fromkeys(initial.content_hashes, TRAINING_IMAGE_DESCRIPTION)
        for dataset, splits in training.sources:
            images |= self._screening.preflight.compute_image_hashes(dataset, splits)
        return images

    def check_files(
        self,
        training: TrainingData,
        evaluations: Evaluations,
        images: dict[str, object],
        fields: tuple[str, ...],
    ) -> None:
        """Raise one error for all evaluated duplicates of training `images`, and bad headers of `fields`."""
        evaluated = [(dataset, config.split) for dataset, config in evaluations]
        with raise_collected_errors() as errors:
            for dataset, splits in evaluated:
                self._screening.preflight.check_no_duplicates(dataset, splits, images, errors)
            for dataset, splits in training.sources + evaluated if fields else []:
                self._screening.preflight.check_headers(dataset, splits, fields, errors)


def _check_trainable(settings: ResolvedExperiment, dataset: DenseDataset) -> None:
    recipe = settings.recipe
    model_name = settings.experiment.model.name
    min_batch = settings.requirements.min_batch
    dataset.require_fields(settings.requirements.fields, model_name)
    if recipe.micro_batch_size < min_batch:
        raise InputError(
            f"{model_name} cannot train on micro-batches of {recipe.micro_batch_size}: it has a batch norm "
            f"after global pooling. Set batch_size and micro_batch to at least {min_batch}."
        )
    if dataset.has_private_labels(recipe.train):
        raise InputError(
            f"train={recipe.train!r}: this {dataset.name} split has no public ground truth. "
            "Set train to a labeled split."
        )
    if settings.options.validations and (validation_split := dataset.find_validation_split(recipe.train)):
        dataset.check_splits_disjoint(recipe.train, validation_split)
