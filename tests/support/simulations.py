"""Simulated evaluations with known true metrics. Run this module to print the coverage of the intervals.

Each image has a difficulty that all models share, and an offset per model that its seeds share. A seed shifts
a run's quality, and adds independent noise to each image.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.special import expit

from lightning_modules.metrics.bootstrap import Estimate
from lightning_modules.metrics.ratios import build_ratios


@dataclass(frozen=True)
class Simulation:
    metric: str
    item_count: int
    seed_std: float
    class_count: int = 12

    def sample_statistics(self, rng, qualities, seed_count):
        """Return the arrays of a stats.npz for each model quality and seed, on one new test set."""
        difficulty = rng.normal(0, 0.7, self.item_count)
        build_arrays = getattr(self, f"_sample_{self.metric}_dataset")(rng)
        models = [quality - difficulty + rng.normal(0, 0.3, self.item_count) for quality in qualities]

        def sample_run(item_quality):
            item_quality = item_quality + rng.normal(0, self.seed_std)
            return build_arrays(item_quality + rng.normal(0, 0.3, self.item_count))

        return [[sample_run(model) for _ in range(seed_count)] for model in models]

    def _sample_miou_dataset(self, rng):
        """Rare classes are also small and hard."""
        rarity = np.linspace(0, 1, self.class_count)
        is_present = rng.random((self.item_count, self.class_count)) < 1 - 0.85 * rarity
        target = np.rint(is_present * rng.lognormal(9 - 2 * rarity, 0.8, is_present.shape))

        def build_arrays(quality):
            intersection = np.rint(target * expit(quality[:, None] + 2 - 2 * rarity))
            false_positives = np.rint((target - intersection).sum(1, keepdims=True) / self.class_count)
            return {
                "intersection": intersection,
                "truth": target,
                "prediction": intersection + false_positives,
            }

        return build_arrays

    def _sample_rmse_dataset(self, rng):
        pixels = rng.integers(10_000, 60_000, (self.item_count, 1))
        ranges = {"depth_pixels": pixels, "depth_ranges": np.array([[0, 10]])}
        return lambda quality: ranges | {"depth_squared": pixels * (0.5 * np.exp(-quality[:, None] / 2)) ** 2}

    def _sample_jf_dataset(self, rng):
        """A video has up to five objects, whose scores are correlated."""
        video = np.repeat(np.arange(self.item_count), rng.choice([1, 1, 2, 2, 3, 5], self.item_count))
        object_offsets = rng.normal(0, 0.5, len(video))
        objects = {"video": video, "frames": np.ones(len(video)), "unseen": np.full(len(video), np.nan)}

        def build_arrays(quality):
            logits = quality[video] + object_offsets
            return objects | {"j": expit(logits + 1), "f": expit(logits + 1.3)}

        return build_arrays

    def compute_true_value(self, quality):
        """Return the mean over seeds, by Gauss-Hermite quadrature, with negligible sampling error."""
        shifts, weights = np.polynomial.hermite_e.hermegauss(3)
        population = replace(self, item_count=100_000, seed_std=0)
        runs = population.sample_statistics(np.random.default_rng(1), quality + shifts * self.seed_std, 1)
        return np.average([build_ratios(arrays)[self.metric].value for (arrays,) in runs], weights=weights)

    def estimate_metric(self, runs):
        """Return the estimate of the mean over `runs`, each the arrays of one seed."""
        return Estimate.from_seeds([Estimate.from_ratio(build_ratios(x)[self.metric]) for x in runs])

    def measure_coverage(self, trial_count):
        """Return, in percent, each interval's coverage and the false positive rate for equal models."""
        rng = np.random.default_rng(2)
        single_seed = replace(self, seed_std=0)
        single_value = single_seed.compute_true_value(0)
        base_value, improved_value = map(self.compute_true_value, (0, 0.3))
        trials = []
        for _ in range(trial_count):
            base, equal, improved = map(self.estimate_metric, self.sample_statistics(rng, [0, 0, 0.3], 3))
            (single,) = map(self.estimate_metric, single_seed.sample_statistics(rng, [0], 1))
            trials.append(
                {
                    "one seed": _is_covered(single, single_value),
                    "mean of three seeds": _is_covered(base, base_value),
                    "paired difference": _is_covered(improved - base, improved_value - base_value),
                    "false positives": not _is_covered(base - equal, 0),
                }
            )
        return {name: 100 * float(np.mean([trial[name] for trial in trials])) for name in trials[0]}


def _is_covered(estimate, true_value):
    low, high = estimate.interval
    return low <= true_value <= high


if __name__ == "__main__":
    for metric, item_counts in (("miou", (50, 500)), ("rmse", (50, 654)), ("jf", (20, 30))):
        for item_count, seed_std in product(item_counts, (0.02, 0.1, 0.3)):
            coverage = Simulation(metric, item_count, seed_std).measure_coverage(2000)
            rates = ", ".join(f"{name} {rate:.1f}" for name, rate in coverage.items())
            print(f"{metric}, {item_count} items, seed std {seed_std}: {rates}", flush=True)
