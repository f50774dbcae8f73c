"""The torch module that is exported: a model with its preprocessing and decoding."""

from torch import Tensor, nn

from lightning_modules.base.module import BenchmarkModule
from lightning_modules.tasks.base import Task
from lightning_modules.tasks.depth import Depth

from .operators import DynamicSizeOperators


def get_output_tasks(model: BenchmarkModule) -> dict[str, Task]:
    """Return the tasks by ONNX output name, where `depth` is an input. Prefixed tasks are auxiliary."""
    tasks = (task for task in model.active_tasks if not task.prefix)
    return {"predicted_depth" if task.name == Depth.name else task.name: task for task in tasks}


class ExportWrapper(nn.Module):
    """Maps uint8 (N, H, W, 3) and meters (N, H, W) to the predictions, then to their undecoded maps."""

    def __init__(self, model: BenchmarkModule) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, depth: Tensor | None = None) -> tuple[Tensor, ...]:
        tasks = get_output_tasks(self.model).values()
        batch = {"image": image.permute(0, 3, 1, 2)}
        if depth is not None:
            cap = self.model.data.depth_cap
            batch["depth"] = depth.clamp(max=cap) if cap else depth
        with DynamicSizeOperators():
            maps = self.model.run(batch, self.model.scoring_size)
        predictions = (task.to_dataset_encoding(task.decode_output(maps[task.name])) for task in tasks)
        return *predictions, *(maps[task.name] for task in tasks)
