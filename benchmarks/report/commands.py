"""The shell command that reproduces a table row."""

import json
import shlex

from benchmarks.runs.result import Result


def format_command(results: list[Result]) -> str:
    """Return one `bench` command for all seeds of `results`, or one `evaluate` command per line."""
    commands = [list(result.command) or _reconstruct_command(result) for result in results]
    if commands[0][-2:-1] == ["--seeds"]:
        commands = [[*commands[0][:-1], ",".join(str(result.seed) for result in results)]]
    return "\n".join(map(shlex.join, commands))


def _reconstruct_command(result: Result) -> list[str]:
    """Pass every setting explicitly, for an old `result` that stores no command."""
    config, evaluation = result.config, result.evaluation
    dataset, split = evaluation["dataset"], evaluation["split"]
    if result.seed is None:
        weights_options = ["--model", result.model_name, "--weights", str(config.get("weights"))]
        return ["densebench", "evaluate", *weights_options, "--dataset", dataset, "--split", split]
    settings = {key: config[key] for key in config if key not in ("model", "dataset", "seed", "fingerprints")}
    views = {"multi_scale": evaluation.get("scales", False), "window": evaluation.get("window", False)}
    settings["score"] = {"split": split, "dataset": dataset, **views}
    settings |= {"scoring_size": evaluation.get("size"), "scoring_images": evaluation["images"]}
    options = ["--models", result.model_name, "--datasets", result.dataset_name]
    for key, value in settings.items():
        options += ["--set", f"{key}={json.dumps(value)}"]
    return ["densebench", "bench", "smoke", *options, "--seeds", ""]
