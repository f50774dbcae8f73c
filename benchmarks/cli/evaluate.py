"""`densebench evaluate`: evaluate a finished run, or a file of weights, in this process."""

from typing import Any

from backbones import skip_pretrained_weights
from benchmarks.engine.evaluate import evaluate_split
from benchmarks.inference.model_loading import apply_depth_statistics
from benchmarks.planning.evaluation_planner import EvaluateRequest, EvaluationPlan
from benchmarks.report.notes import build_result_notes
from benchmarks.runs.protocol import EvaluationProtocol
from benchmarks.runs.result import Result
from benchmarks.utils.console import log_message
from benchmarks.utils.formatting import format_metrics, print_breakdown
from benchmarks.utils.hardware import Hardware, disable_malloc_trim
from benchmarks.utils.progress import ProgressBars
from lightning_modules.base.weights import load_weights


def main(use_cpu: bool, **arguments: Any) -> int:
    """Evaluate and print the result. `arguments` are the fields of `EvaluateRequest`."""
    plan = EvaluationPlan(EvaluateRequest(**arguments))
    Hardware.detect(use_cpu).apply_precision(plan.evaluation.config.get("precision"))  # fails early
    for notice in plan.notices:
        log_message(notice, stderr=False)
    plan.check_no_duplicates()

    disable_malloc_trim()
    metadata = plan.weights.metadata
    info = apply_depth_statistics(plan.dataset.info, {"densebench": metadata} if metadata else None)
    with skip_pretrained_weights():
        model = plan.weights.model.cls(info, **plan.model_arguments)
    load_weights(model, plan.weights.path)
    with ProgressBars() as bars:
        output = evaluate_split(
            model,
            plan.dataset,
            plan.record,
            plan.evaluation,
            plan.choose_result_directory(),
            command=plan.build_command(),
            workers=plan.options.workers,
            training_cost=plan.weights.training_cost,
            report_progress=bars.update_bar,
        )
    assert output  # None only on DDP ranks above 0
    _print_result(output[0])
    return 0


def _print_result(result: Result) -> None:
    print_breakdown(result.breakdown, result.metric_specs)
    summary = f"{result.model_name} on {EvaluationProtocol.list_from_result(result)[-1].description}"
    if result.metrics:
        summary += f": {format_metrics(result.metrics, result.intervals, result.metric_specs)}"
    log_message(summary, stderr=False)
    for note in build_result_notes(result):
        log_message(note, stderr=False, wrap=True)
    log_message(f"The result and sample images are in {result.directory}.")
