"""Runs Mask R-CNN's two stages, and computes their targets."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from seedbed.data import Batch
from seedbed.metrics import Mean
from seedbed.nn import Mode
from seedbed.nn.ops.local import per_example
from seedbed.tasks.detection import boxes
from seedbed.tasks.detection.config import PyramidConfig
from seedbed.tasks.detection.layers import Maps
from seedbed.tasks.detection.nms import NmsResult
from seedbed.tasks.detection.rcnn import proposals
from seedbed.tasks.detection.rcnn.heads import BoxHeadConfig, MaskHeadConfig
from seedbed.tasks.detection.rcnn.losses import BoxOutputs, MaskOutputs, RpnOutputs
from seedbed.tasks.detection.rcnn.model import MaskRcnn
from seedbed.tasks.detection.rcnn.rpn import RpnConfig
from seedbed.tasks.detection.roi_align import crop_masks
from seedbed.tasks.detection.task import PyramidDetection


class Outputs(NamedTuple):
    """The results of both stages. `found` holds the detections, and is None in training.

    Evaluation needs every field. For `predict`, the compiler drops the first three.
    """

    rpn: RpnOutputs
    boxes: list[BoxOutputs]
    """One for each stage of a cascade."""
    masks: MaskOutputs | None
    found: tuple[NmsResult, Array | None] | None


class MaskRcnnTask(PyramidDetection):
    """Trains Mask R-CNN, and decodes its outputs into detections."""

    def __init__(
        self,
        config: PyramidConfig,
        rpn: RpnConfig,
        box_head: BoxHeadConfig,
        masks: MaskHeadConfig | None,
    ) -> None:
        super().__init__(config)
        self.config = config
        self._rpn = rpn
        self._box_head = box_head
        self._masks = masks

    def build_model(self, rngs: nnx.Rngs) -> MaskRcnn:
        return MaskRcnn(self.config, self._rpn, self._box_head, self._masks, rngs)

    def forward(self, model: MaskRcnn, batch: Batch, mode: Mode) -> Outputs:
        truth = (batch["boxes"], batch["classes"])
        head = self._box_head
        maps = model.features(self.images(batch, mode), mode)
        logits, codes = model.rpn(maps, mode)
        targets = per_example(self._anchor_targets)(*truth, mode.fork("anchors").keys())
        rois = self.propose(*lax.stop_gradient((logits, codes)), mode.training).boxes

        labelled = jax.vmap(functools.partial(proposals.label, head))(rois, *truth)
        keys = mode.fork("proposals").keys()
        sampled = per_example(functools.partial(proposals.sample, head))(labelled, keys)
        stages = [self._box_outputs(model, maps, sampled, mode, 0)]
        for stage in head.stages[1:]:
            refined = self._refined(sampled.rois, stages[-1].codes, stage - 1)
            relabel = functools.partial(proposals.relabel, head, stage)
            sampled = jax.vmap(relabel)(refined, sampled.is_real, *truth)
            stages.append(self._box_outputs(model, maps, sampled, mode, stage))
        if head.cascade:
            sampled = per_example(proposals.positives_first)(sampled)
        return Outputs(
            RpnOutputs(logits, codes, *targets),
            stages,
            self._mask_outputs(model, maps, sampled, batch, mode),
            None if mode.training else self._detect(model, maps, rois, mode),
        )

    def loss(self, outputs: Outputs, batch: Batch) -> dict[str, Mean]:
        rois_per_image = self._box_head.sample.count
        terms = outputs.rpn.terms(self._rpn, rois_per_image, self.config.spans(), batch)
        for stage, each in enumerate(outputs.boxes):
            terms |= each.terms(self._box_head, batch, stage)
        if outputs.masks and self._masks:
            terms |= outputs.masks.terms(self._masks.weight, batch)
        return terms

    def detections(self, outputs: Outputs) -> tuple[NmsResult, Array | None]:
        assert outputs.found is not None
        return outputs.found

    def propose(self, logits: Array, codes: Array, training: bool) -> NmsResult:
        """Turns the RPN's outputs into the proposals of each image."""
        config = self.config
        selection = self._rpn.proposals if training else self._rpn.eval_proposals
        selection = selection.for_objects(config.object_limit)
        found = boxes.clip(boxes.decode(codes, config.all_anchors()), config.image.size)
        propose = functools.partial(selection.propose, spans=config.spans().values())
        return per_example(propose)(found, logits)

    def select(self, rois: Array, logits: Array, codes: Array) -> NmsResult:
        """Turns the last box head's outputs into the detections of each image."""
        config = self.config
        outputs = np.array(config.outputs)
        weights = proposals.code_weights(self._box_head.stages[-1])
        found = boxes.decode(codes[:, :, outputs], rois[:, :, None], weights)
        scores = jax.nn.softmax(logits)[..., outputs]
        return per_example(config.detections.select)(boxes.clip(found, config.image.size), scores)

    def _anchor_targets(self, objects: Array, classes: Array, key: Array) -> tuple[Array, Array]:
        """Returns one image's anchor labels, with -1 for those not sampled, and box codes."""
        _, codes, matches = self._rpn.matching.targets(self.config.all_anchors(), objects, classes)
        rows, is_real = self._rpn.sample.draw(matches, key)
        labels = jnp.where(is_real, matches.is_positive[rows], -1)
        return jnp.full(len(codes), -1).at[rows].max(labels), codes

    def _box_outputs(
        self, model: MaskRcnn, maps: Maps, sampled: proposals.Sampled, mode: Mode, stage: int
    ) -> BoxOutputs:
        classes, codes, _ = sampled.targets
        classified = model.classify(maps, sampled.rois, mode, stage)
        return BoxOutputs(*classified, classes, codes, sampled.is_real)

    def _refined(self, rois: Array, codes: Array, stage: int) -> Array:
        """Returns the boxes that a cascade's stage passes on. Its classes all have one code."""
        found = boxes.decode(lax.stop_gradient(codes[:, :, 0]), rois, proposals.code_weights(stage))
        return boxes.clip(found, self.config.image.size)

    def _mask_outputs(
        self, model: MaskRcnn, maps: Maps, sampled: proposals.Sampled, batch: Batch, mode: Mode
    ) -> MaskOutputs | None:
        if not self._masks:
            return None
        count = self._masks.count
        rois, (classes, _, matches), _ = jax.tree.map(lambda x: x[:, :count], sampled)
        logits = model.segment(maps, rois, classes, mode)
        masks, frames, has_mask = (
            jax.vmap(lambda x, rows: x[rows])(batch[name], matches.objects)
            for name in ("masks", "boxes", "has_mask")
        )
        crop = functools.partial(crop_masks, size=logits.shape[-1])
        return MaskOutputs(
            logits, jax.vmap(crop)(masks / 255, frames, rois), has_mask & (classes > 0)
        )

    def _detect(
        self, model: MaskRcnn, maps: Maps, rois: Array, mode: Mode
    ) -> tuple[NmsResult, Array | None]:
        head = self._box_head
        logits, codes = model.classify(maps, rois, mode)
        total = logits
        for stage in head.stages[1:]:
            rois = self._refined(rois, codes, stage - 1)
            logits, codes = model.classify(maps, rois, mode, stage)
            total += logits
        kept = self.select(rois, total / len(head.stages) if head.ensemble else logits, codes)
        if not self._masks:
            return kept, None
        outputs = jnp.array(self.config.outputs)[kept.groups]
        return kept, jax.nn.sigmoid(model.segment(maps, kept.boxes, outputs, mode))
