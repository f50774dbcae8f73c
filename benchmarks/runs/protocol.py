"""The conditions that two results must share to be ranked in one table."""

from dataclasses import astuple, dataclass, field
from typing import Self

from benchmarks.utils.files import sanitize_file_name
from benchmarks.utils.hashing import hash_json
from lightning_modules.metrics.spec import MetricSpec

from .result import Result


@dataclass(frozen=True, order=True)
class EvaluationProtocol:
    """The network's input size is not included, because it does not change the ground truth."""

    dataset: str
    split: str
    labels: str
    views: str
    metric: str
    """The key of the primary metric. Empty for a split with private labels."""
    target_kind: str
    """Which of the dataset's versions of the ground truth was used, such as raw or in-painted depth."""
    item_count: int
    fingerprint: str
    metric_spec: MetricSpec = field(compare=False)

    @classmethod
    def list_from_result(cls, result: Result) -> list[Self]:
        """Return one protocol for each primary metric of `result`, or one without a metric."""
        evaluation = result.evaluation
        specs = [spec for spec in map(result.get_metric_spec, sorted(result.metrics)) if spec.is_primary]
        data = evaluation["dataset"], evaluation["split"], evaluation["protocol"], result.views or ""
        items = evaluation["images"], evaluation["fingerprint"]
        return [
            cls(*data, spec.key, str(evaluation.get(spec.protocol_key, "")), *items, spec)
            for spec in specs or [MetricSpec("", "private labels")]
        ]

    @property
    def description(self) -> str:
        """Such as `nyuv2 test (raw depth), multi-scale + flip`."""
        target = self.target_kind and f"{self.target_kind} {self.metric_spec.protocol_key}"
        text = f"{self.dataset} {self.split}"
        if details := ", ".join(filter(None, (self.labels, target))):
            text += f" ({details})"
        return f"{text}, {self.views}" if self.views else text

    @property
    def title(self) -> str:
        return f"{self.description}: {self.metric_spec.label}"

    @property
    def size_label(self) -> str:
        return f"{self.item_count:,} {self.metric_spec.item_name}{'s' * (self.item_count > 1)}"

    @property
    def key(self) -> str:
        """A unique HTML anchor and W&B key. Stored W&B runs depend on the order of the hashed fields."""
        digest = hash_json(astuple(self)[:-1])  # without `metric_spec`
        return sanitize_file_name(f"{self.dataset}-{self.split}-{self.metric}") + f"-{digest[:4]}"
