"""Maps mask values to classes, as `dataset.yaml` lists them or as inferred from the masks' histograms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from datamodules.contract import IGNORE_INDEX, Color, InputError, format_list
from datamodules.errors import DataError
from datamodules.io.palette import create_voc_palette

from .masks import MaskHistogram, MaskValue, format_mask_value, format_mask_values
from .naming import quote_yaml_string

if TYPE_CHECKING:
    from .config import DatasetConfig

BINARY_MASK_VALUES = {0, 255}
VOC_IGNORE_COLOR = (224, 224, 192)


@dataclass(frozen=True)
class Classes:
    """The meaning of each mask value. Its `repr` enters data fingerprints, so do not rename it or a field."""

    names: dict[MaskValue, str]
    """Values with the same name form one class."""
    void: tuple[MaskValue, ...] = ()
    """The values that map to `IGNORE_INDEX`."""
    by_colour: bool = False
    """Whether palette images are read by color, because their indices differ between files."""

    @cached_property
    def first_values(self) -> dict[str, MaskValue]:
        """The first mask value of each class, in class order."""
        first_values: dict[str, MaskValue] = {}
        for value, name in self.names.items():
            first_values.setdefault(name, value)
        return first_values

    @cached_property
    def index_by_value(self) -> dict[MaskValue, int]:
        """The class index, or `IGNORE_INDEX`, of each mask value."""
        index_by_name = {name: index for index, name in enumerate(self.first_values)}
        indices = {value: index_by_name[name] for value, name in self.names.items()}
        return indices | dict.fromkeys(self.void, IGNORE_INDEX)

    @property
    def ids(self) -> tuple[int, ...]:
        """Each class's id in predictions. Empty unless all are in 0..254; predictions then use colors."""
        ids = tuple(v for v in self.first_values.values() if isinstance(v, int) and 0 <= v < IGNORE_INDEX)
        return ids if len(ids) == len(self.first_values) else ()

    def choose_colors(self, histograms: Sequence[MaskHistogram]) -> tuple[Color, ...]:
        """Return the masks' colors, or VOC's if the masks contain ids, which are too dark to distinguish."""
        palette: dict[MaskValue, MaskValue] = {}
        for histogram in [] if self.by_colour else histograms:
            palette.update(zip(histogram.stored, histogram.displayed, strict=True))
        displayed = tuple(palette.get(value, value) for value in self.first_values.values())
        colors = tuple(map(_to_color, displayed))
        are_ids = displayed == self.ids or any(min(color) < 0 or max(color) > 255 for color in colors)
        return create_voc_palette(len(colors)) if are_ids or len(set(colors)) < len(colors) else colors

    def get_class_indices(self, histogram: MaskHistogram) -> np.ndarray:
        """Return the uint8 class index of each value of `histogram`. Raises if a value is unknown."""
        values = histogram.get_values(self.by_colour)
        if unknown_values := [value for value in values if value not in self.index_by_value]:
            histogram.check_hard_edges()
            raise DataError(
                f"{histogram.path}: contains {format_mask_values(unknown_values)}, but the classes are "
                f"{format_mask_values(self.names)}. Fix the mask, or add its values to classes or void in "
                "dataset.yaml.",
                "unknown-mask-value",
            )
        return np.array([self.index_by_value[value] for value in values], np.uint8)

    def __str__(self) -> str:
        labels = []
        for name, value in self.first_values.items():
            is_default = name in (_get_default_name(value, False), _get_default_name(value, True))
            labels.append(name if is_default else f"{name} ({format_mask_value(value)})")
        ignored = format_mask_values(self.void) or "none"
        return f"{len(labels)} classes: {format_list(labels, 12)}; ignored values: {ignored}."


class ClassInference:
    """Derives `classes` from mask `histograms` and `config`. If `ambiguity` is set, they are a guess."""

    def __init__(self, histograms: Sequence[MaskHistogram], config: DatasetConfig) -> None:
        self.ambiguity = ""
        self._config = config
        lists_values = isinstance(config.classes, dict)
        self._histograms = [h for h in histograms if lists_values or not h.has_soft_edges]
        self._uses_all_masks = 0 < len(self._histograms) == len(histograms)
        self._by_color = self._should_read_by_color()
        self._masks_by_value: dict[MaskValue, list[MaskHistogram]] = {}
        for histogram in self._histograms:
            for value in dict.fromkeys(histogram.get_values(self._by_color)):
                self._masks_by_value.setdefault(value, []).append(histogram)
        self.classes = self._apply_config() if config.classes else self._infer_classes()
        if conflicts := [value for value in self.classes.void if value in self.classes.names]:
            raise InputError(f"{config.path}: {format_mask_values(conflicts)} is both a class and void.")
        if len(self.classes.first_values) > IGNORE_INDEX:
            raise InputError(
                f"{config.path.parent}: the masks contain {len(self.classes.first_values):,} values, and the "
                f"limit is {IGNORE_INDEX} classes. Fix any soft edges, or merge values in dataset.yaml."
            )

    @property
    def draft(self) -> list[str]:
        """The `dataset.yaml` lines that would confirm `classes`."""
        lines = ["classes:"]
        for value, name in self.classes.names.items():
            file_names = [histogram.path.name for histogram in self._masks_by_value.get(value, [])]
            files = ", ".join(file_names) if 0 < len(file_names) <= 3 else f"{len(file_names):,} masks"
            lines.append(f"  {format_mask_value(value)}: {quote_yaml_string(name)}  # in {files}")
        void = [list(value) if isinstance(value, tuple) else value for value in self.classes.void]
        return [*lines, f"void: {void}  # ignored in training and evaluation"]

    def _should_read_by_color(self) -> bool:
        """PNG optimizers and editors give each file its own palette, which makes the indices meaningless."""
        listed = set(self._config.classes) if isinstance(self._config.classes, dict) else set()
        if any(isinstance(value, tuple) for value in listed):
            return True
        pairs: set[tuple[MaskValue, MaskValue]] = set()
        for histogram in self._histograms:
            if len(set(histogram.displayed)) == len(histogram.displayed):
                pairs.update(zip(histogram.displayed, histogram.stored, strict=True))
        displayed = {value for value, _ in pairs}
        stored = {value for _, value in pairs}
        if len(displayed) < len(pairs) or any(isinstance(value, tuple) for value in stored):
            return True
        listed.update(self._config.void or ())
        return bool(listed) and displayed <= listed and not stored <= listed

    def _is_binary(self) -> bool:
        """Return whether 255 is the foreground: most masks that contain it contain only 0 besides."""
        masks = self._masks_by_value.get(255, [])
        binary_count = sum(set(mask.get_values(self._by_color)) <= BINARY_MASK_VALUES for mask in masks)
        return 2 * binary_count > len(masks)

    def _apply_config(self) -> Classes:
        names = self._config.classes or {}
        void = self._config.void
        if isinstance(names, list):
            has_ids = any(isinstance(v, int) and 0 < v < IGNORE_INDEX for v in self._masks_by_value)
            if len(names) == 2 and 255 not in (void or ()) and self._is_binary():
                names = {0: names[0], 255: names[1]}
            elif self._masks_by_value and not has_ids:
                self.ambiguity = "A list of classes assigns ids from 0, but the masks contain other values."
                return self._infer_classes()
            else:
                ids = (class_id for class_id in count() if class_id not in (void or ()))
                names = dict(zip(ids, names, strict=False))
        if void is None:
            default = VOC_IGNORE_COLOR if any(isinstance(value, tuple) for value in names) else IGNORE_INDEX
            void = [] if default in names else [default]
        return Classes(names, tuple(void), self._by_color)

    def _infer_classes(self) -> Classes:
        values = sorted(self._masks_by_value, key=_to_color)
        ids = [value for value in values if isinstance(value, int)]
        has_colors = len(ids) < len(values)
        void = self._config.void
        if has_colors:
            if void is None:
                void = [VOC_IGNORE_COLOR] if VOC_IGNORE_COLOR in values else []
            rare = format_mask_values(v for v in values if len(self._masks_by_value[v]) == 1)
            if rare and len(self._histograms) >= 10:
                self.ambiguity = f"{rare}: found in only one mask each. Is that a class, void or an error?"
        elif void is None:
            void = self._infer_void_ids(ids)
        names = {value: _get_default_name(value, has_colors) for value in values if value not in void}
        if len(names) == 2 and 0 in names:
            names = dict(zip(names, ("background", "foreground"), strict=True))
        if len(names) < 2 and self._uses_all_masks:
            self.ambiguity = f"The masks contain only {format_mask_values(values)}, not two classes."
        return Classes(names, tuple(void), self._by_color)

    def _infer_void_ids(self, ids: list[int]) -> list[MaskValue]:
        if self._is_binary():
            if others := format_mask_values(value for value in ids if value not in BINARY_MASK_VALUES):
                self.ambiguity = f"Most masks contain 0 and 255, but some contain {others}. Is 255 void?"
            return []
        class_ids = [value for value in ids if value >= 0 and value != IGNORE_INDEX]
        are_palette_indices = not self._by_color and any(h.displayed != h.stored for h in self._histograms)
        has_wide_gaps = max(class_ids, default=0) > max(2 * len(class_ids), len(class_ids) + 8)
        if has_wide_gaps and not are_palette_indices:
            self.ambiguity = f"The masks contain {format_mask_values(ids)}. Which are classes, which void?"
            if max(class_ids) >= 32:  # probably gray levels, of which 255 is one
                class_ids.append(255)
        return [value for value in ids if value not in class_ids]


def _to_color(value: MaskValue) -> Color:
    return (value, value, value) if isinstance(value, int) else value


def _get_default_name(value: MaskValue, has_colors: bool) -> str:
    """These names are stored in checkpoints and results."""
    if isinstance(value, int) and not has_colors:
        return f"class {value}"
    return "colour {:02x}{:02x}{:02x}".format(*_to_color(value))
