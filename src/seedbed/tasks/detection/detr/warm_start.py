"""How DETR starts from pretrained weights."""

from seedbed.config.base import Tree
from seedbed.task.warm_start import Axes, Axis, Block, class_outputs
from seedbed.tasks.detection.classes import respelt
from seedbed.tasks.detection.warm_start import DetectorWarmStart, per_class_axes

_UNSHAPED = ("heads", "activation", "norm_between_layers")
_SHAPED = ("queries", "width", "mlp_width", "encoder_layers", "decoder_layers")


class DetrWarmStart(DetectorWarmStart):
    """Keeps the rows of the classes that both models have, and the row for no object."""

    architecture = tuple(f"transformer.{name}" for name in (*_SHAPED, *_UNSHAPED))
    inputs = (*DetectorWarmStart.inputs, "shortest_side", "mask_backbone")

    def axes(self, task: Tree) -> Axes:
        """Names the head's outputs, and lets a model with more queries keep those that it had."""
        if not task.get("classes") or "transformer" not in task:
            return {}
        classes, unused = task["classes"], task["unused_outputs"]
        size = task["num_classes"] or 1 + len(classes) + len(unused)
        usable = [number for number in range(1, size) if number not in unused]
        outputs = class_outputs(classes, usable[: len(classes)], size)
        # Its kind makes this row count as shared, even if no class is.
        outputs[0] = Block(("no object",), 1, "outputs", "no object")
        queries = Axis([Block("queries", task["transformer"]["queries"], "queries")])
        return per_class_axes("scores", outputs) | {"transformer/queries": {0: queries}}

    def comparable(self, own: Tree, source: Tree) -> Tree:
        if not (own.get("classes") and source.get("classes")):
            return source
        return source | {"classes": respelt(source["classes"], own["classes"])}

    def conventions(self, task: Tree) -> Tree:
        stated = task.get("transformer") or {}
        own = {f"transformer.{name}": stated[name] for name in _UNSHAPED if name in stated}
        return own | super().conventions(task)
