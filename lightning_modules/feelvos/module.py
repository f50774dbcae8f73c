"""FEELVOS as a LightningModule."""

import warnings
from functools import cached_property
from itertools import zip_longest
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.contract import DatasetInfo, InputError, Sample
from lightning_modules.base.module import Needs
from lightning_modules.base.tta import Size
from lightning_modules.base.video import VideoModule, copy_to_device, count_objects

from .deeplab import STRIDE, DeepLab
from .losses import compute_bootstrapped_cross_entropy, compute_top_k
from .matching import compute_global_distances, compute_local_distances, compute_sampled_distances
from .network import DynamicHead, Embedding
from .shortcuts import BackboneShortcut, CueShortcut
from .slots import ObjectSlots, assign_slots

FrameFeatures = dict[str, Tensor]
References = list[Tensor]
"""For each object, the embeddings (cells, C) of its reference cells."""
BATCHED_DEVICE_TYPES = ("cuda",)
"""Where training runs on object slots. A CPU is faster clip by clip, without padding."""

# Lightning warns whenever a model has this hook and a datamodule does not, and then calls it as intended.
warnings.filterwarnings("ignore", "You have overridden `on_before_batch_transfer` in `LightningModule`")


class FEELVOS(VideoModule):
    """Semi-supervised video object segmentation. docs/feelvos.md describes every parameter."""

    name = "feelvos"
    size_multiple = STRIDE
    static_input_keys = ("slots", "top_k")

    def __init__(
        self,
        data: DatasetInfo,
        backbone: str = "resnet50",
        output_stride: Literal[8, 16, 32] = 16,
        frozen_norms: bool = True,
        width: int = 256,
        dimensions: int = 100,
        head_width: int = 256,
        first_matching: bool = True,
        previous_matching: Literal["local", "global", "none"] = "local",
        previous_mask: bool = True,
        window: int = 15,
        training_cells: int = 1024,
        scoring_cells: int | None = None,
        hardest: float = 0.15,
        primed: bool = False,
    ) -> None:
        super().__init__(data)
        self.frozen_norms = frozen_norms
        self.previous_matching = previous_matching
        self.window = window
        self.training_cells = training_cells
        self.scoring_cells = scoring_cells
        self.hardest = hardest
        enabled = {"first": first_matching, "mask": previous_mask, "previous": previous_matching != "none"}
        self.cues = [cue for cue in enabled if enabled[cue]]
        self.deeplab = DeepLab(backbone, width, output_stride)
        self.embedding = None if self.cues == ["mask"] else Embedding(width, dimensions)
        self.head = DynamicHead(width, len(self.cues), head_width)
        channels = self.deeplab.backbone.channels
        self.backbone_shortcut = BackboneShortcut(channels, dimensions) if primed and self.embedding else None
        self.cue_shortcut = CueShortcut(self.cues) if primed else None
        self.train()

    @classmethod
    def needs(cls, **arguments: Any) -> Needs:
        for name in ("width", "dimensions", "head_width", "window", "training_cells", "scoring_cells"):
            if arguments.get(name) is not None and arguments[name] < 1:
                raise InputError(f"model.{name} must be positive, not {arguments[name]}.")
        if not 0 < arguments.get("hardest", 1) <= 1:
            raise InputError(f"model.hardest must be above 0 and up to 1, not {arguments['hardest']}.")
        cues = [arguments.get(name) for name in ("first_matching", "previous_matching", "previous_mask")]
        if cues == [False, "none", False]:
            raise InputError("FEELVOS needs one of first_matching, previous_matching and previous_mask.")
        return super().needs(**arguments)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.deeplab.backbone.modules():
            if self.frozen_norms and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def forward(self, image: Tensor) -> FrameFeatures:
        features, *maps = self.deeplab(image)
        if not self.embedding:
            return {"features": features}
        embedding = self.embedding(features).float()
        if self.backbone_shortcut:
            fine, coarse = self.backbone_shortcut(*maps)
            embedding = embedding + fine + self.deeplab.upsample_like(coarse, fine)
        return {"features": features, "embedding": embedding}

    def start(self, features: FrameFeatures, masks: Tensor, memory: References | None) -> References:
        """Add the cells of `masks` (objects, H, W) to each object's references in `memory`."""
        if "first" not in self.cues:
            return []
        references = self._sample_references(features, _find_reference_cells(masks))
        pairs = zip_longest(references, memory or [])
        return [new if old is None else torch.cat([old, new]) for new, old in pairs]

    def step(
        self, features: FrameFeatures, previous: FrameFeatures, masks: Tensor, memory: References
    ) -> Tensor:
        """Return the frame's logits (objects, h, w), given the previous frame's `masks` (objects, H, W)."""
        cell_masks = _downsample_masks(masks)
        cues = {"mask": cell_masks.float()}
        if "first" in self.cues:
            cues["first"] = compute_global_distances(features["embedding"][0], memory)
        if self.previous_matching == "local":
            embeddings = features["embedding"][0], previous["embedding"][0]
            cues["previous"] = compute_local_distances(*embeddings, cell_masks, self.window)
        elif self.previous_matching == "global":
            references = self._sample_references(previous, cell_masks.flatten(1))
            cues["previous"] = compute_global_distances(features["embedding"][0], references)
        return self._apply_head(features, cues)

    def _apply_head(self, frame: FrameFeatures, cues: dict[str, Tensor], *clip_indices: Tensor) -> Tensor:
        stacked = torch.stack([cues[cue] for cue in self.cues], 1)
        logits = self.head(frame["features"], stacked, *clip_indices)
        return logits + self.cue_shortcut(stacked) if self.cue_shortcut else logits

    def _sample_references(self, frame: FrameFeatures, masks: Tensor) -> References:
        """Select cells of `masks` (objects, h * w): at random in training, evenly spaced in evaluation."""
        max_count = self.training_cells if self.training else self.scoring_cells
        indices = []
        for cells in masks.nonzero()[:, 1].split(masks.sum(1).tolist()):
            if not max_count or len(cells) <= max_count:
                indices.append(cells)
            elif self.training:
                indices.append(cells[torch.randperm(len(cells), device=cells.device)[:max_count]])
            else:
                indices.append(cells[torch.arange(max_count, device=cells.device) * len(cells) // max_count])
        embeddings = frame["embedding"][0].flatten(1).T.index_select(0, torch.cat(indices))
        return list(embeddings.split([len(cells) for cells in indices]))

    def loss(self, outputs: dict[str, Tensor], batch: Sample) -> dict[str, Tensor]:
        top_k = batch["top_k"] if "top_k" in batch else self._compute_top_k(batch)
        loss = compute_bootstrapped_cross_entropy(outputs["objects"], batch["objects"], top_k)
        return {"bootstrapped": loss}

    def _compute_top_k(self, batch: Sample) -> int:
        return compute_top_k(batch["objects"][0].numel(), self.hardest, self.progress)

    # The batched training step

    @cached_property
    def fixed_shapes(self) -> bool:  # type: ignore[override]
        """Whether the step is batched, and has no custom `loss`, which might read `progress`."""
        return self._is_batchable and type(self).loss is FEELVOS.loss

    @property
    def _is_batchable(self) -> bool:
        """Whether `run` on object slots computes the same as `start` and `step`, which it does not call."""
        cls = type(self)
        return cls.start is FEELVOS.start and cls.step is FEELVOS.step and type(self.head) is DynamicHead

    def on_before_batch_transfer(self, batch: Sample, dataloader_idx: int) -> Sample:
        batch = super().on_before_batch_transfer(batch, dataloader_idx)
        is_batched = self.trainer.training and self.device.type in BATCHED_DEVICE_TYPES and self._is_batchable
        return self.add_static_inputs(batch) if is_batched and self.static_input_keys else batch

    def add_static_inputs(self, batch: Sample) -> Sample:
        """Return `batch`, which is on the host, with "slots" and "top_k" on the model's device.

        With these, `loss_terms` depends on tensors alone, and its shapes only on theirs.
        """
        self._check_fields(batch, self.requirements.fields)
        slots, top_k = assign_slots(count_objects(batch)), torch.tensor(self._compute_top_k(batch))
        return batch | {
            "slots": copy_to_device(slots, self.device),
            "top_k": copy_to_device(top_k, self.device),
        }

    def run(self, batch: Sample, scoring_size: int | Size | None = None) -> dict[str, Tensor]:
        """In training, process all clips of a `batch` with "slots" at once. Otherwise, loop over them."""
        if "slots" not in batch or not self.training:
            return super().run(batch, scoring_size)
        slots = ObjectSlots(*batch["slots"].unbind())
        clip_indices = slots.clip_indices
        features = self._encode_clips(batch)
        reference, previous, current = ({key: x[n::3] for key, x in features.items()} for n in range(3))
        reference_masks, masks = (self.pad_input(slots.encode_masks(x)) for x in batch["given"].unbind(1))

        def match_globally(frame: FrameFeatures, cells: Tensor) -> Tensor:
            embeddings = current["embedding"], frame["embedding"]
            return compute_sampled_distances(*embeddings, cells, self.training_cells, clip_indices)

        cell_masks = _downsample_masks(masks)
        cues = {"mask": cell_masks.float()}
        if "first" in self.cues:
            cues["first"] = match_globally(reference, _find_reference_cells(reference_masks, clip_indices))
        if self.previous_matching == "local":
            embeddings = current["embedding"], previous["embedding"]
            cues["previous"] = compute_local_distances(*embeddings, cell_masks, self.window, clip_indices)
        elif self.previous_matching == "global":
            cues["previous"] = match_globally(previous, cell_masks.flatten(1))
        logits = self._apply_head(current, cues, clip_indices)
        logits = self._upsample_logits(logits, masks, batch["image"].shape[-2:])[0]
        return {"objects": slots.group_logits(logits, len(batch["image"]))}


def _find_reference_cells(masks: Tensor, clip_indices: Tensor | None = None) -> Tensor:
    """Map `masks` (objects, H, W) to bool (objects, h * w). `clip_indices` has each object's clip.

    An object that vanishes in downsampling takes the cell that it covers most from the others of its clip.
    """
    cell_masks = _downsample_masks(masks).flatten(1)
    coverage, best_cell = F.avg_pool2d(masks, STRIDE).flatten(1).max(1, keepdim=True)
    has_vanished = (coverage > 0) & ~cell_masks.any(1, keepdim=True)
    fallback = has_vanished & (torch.arange(cell_masks.shape[1], device=masks.device) == best_cell)
    if clip_indices is None:
        is_taken = fallback.any(0)
    else:
        is_taken = ((clip_indices[:, None] == clip_indices)[..., None] & fallback).any(1)
    return (cell_masks & ~is_taken) | fallback


def _downsample_masks(masks: Tensor) -> Tensor:
    """Map `masks` (objects, H, W) to bool (objects, h, w) by nearest-neighbor sampling."""
    centers = masks[:, STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
    return (centers == centers.amax(0)) & (centers > 0)
