"""Chart geometry in percent, which the HTML report draws as SVG at any width and in its own theme."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

MAX_TICK_COUNT = 6
MARGIN_FRACTION = 0.07


@dataclass(frozen=True)
class Axis:
    """The range from `low` to `high`, with `ticks` of (value, text)."""

    label: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    logarithmic: bool = False

    @classmethod
    def from_values(cls, label: str, values: Sequence[float], prefer_log: bool = False) -> Self:
        """With `prefer_log`, the axis is logarithmic if `values` span a factor of 8, and else starts at 0."""
        low, high = min(values), max(values)
        if prefer_log and 0 < 8 * low < high:
            factor = (high / low) ** MARGIN_FRACTION
            low, high = low / factor, high * factor
            return cls(label, low, high, _label_ticks(_compute_log_ticks(low, high)), logarithmic=True)
        if prefer_log:
            low = min(low, 0)  # otherwise a few percent of noise would fill the axis
        is_constant = high - low <= 1e-6 * abs(high)
        margin = (abs(high) / 2 or 1) if is_constant else MARGIN_FRACTION * (high - low)
        low = low - margin if low else 0
        high += margin
        power = 10.0 ** math.floor(math.log10((high - low) / MAX_TICK_COUNT))
        step = next(n * power for n in (1, 2, 5, 10) if (high - low) / (n * power) <= MAX_TICK_COUNT)
        ticks = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return cls(label, low, high, _label_ticks(ticks))

    @classmethod
    def from_categories(cls, label: str, names: Sequence[str]) -> Self:
        """Put `names` at the values 0, 1, 2 and so on."""
        return cls(label, -0.5, len(names) - 0.5, list(enumerate(names)))

    def get_position(self, value: float) -> float:
        """Return the position of `value` in percent of the axis."""
        low, high, value = (math.log(x) if self.logarithmic else x for x in (self.low, self.high, value))
        return round(100 * (value - low) / (high - low), 1)


class Series(NamedTuple):
    """A table row's line, or its single point with an `interval` in y. The last point shows `number`."""

    number: int
    label: str
    points: Sequence[tuple[float, float]]
    interval: Sequence[float] = ()


class Chart(NamedTuple):
    """The input of the `plot` macro in `templates/macros.html`."""

    title: str
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series]


def build_chart(
    title: str, caption: str, x: str | Axis, y: str, series: Iterable[Series], log_axis: str = ""
) -> Chart | None:
    """Fit the axes labeled `x` and `y` to `series`, if it has a point. `log_axis` is "x", "y" or empty."""
    series = [line for line in series if line.points]
    if not series:
        return None
    x_values, y_values = zip(*(point for line in series for point in line.points), strict=True)
    y_values += tuple(bound for line in series for bound in line.interval)
    x_axis = x if isinstance(x, Axis) else Axis.from_values(x, x_values, log_axis == "x")
    return Chart(title, caption, x_axis, Axis.from_values(y, y_values, log_axis == "y"), series)


def _compute_log_ticks(low: float, high: float) -> list[float]:
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    powers = [10.0**exponent for exponent in exponents]
    ticks = [n * power for power in powers for n in (1, 2, 5) if low <= n * power <= high]
    decades = [power for power in powers if low <= power <= high]
    return ticks if len(ticks) <= MAX_TICK_COUNT + 1 else decades[:: 1 + len(decades) // 8]


def _label_ticks(ticks: list[float]) -> list[tuple[float, str]]:
    return [(tick, f"{tick / 1000:g}k" if abs(tick) >= 10_000 else f"{tick:g}") for tick in ticks]
