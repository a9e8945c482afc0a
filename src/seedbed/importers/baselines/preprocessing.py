"""Reads `pp_train` and `pp_eval`, which give the images' size and range, and the labels' form."""

import math

from seedbed.importers.baselines.heads import has_sigmoids
from seedbed.importers.baselines.methods import Method
from seedbed.importers.baselines.pipelines import Pipeline, PipelineError, parse_pipeline
from seedbed.importers.ledger import Section

_OF_A_SWEEP = {
    "pp_train": "decode|inception_crop(384)|flip_lr|value_range(-1, 1)",
    "pp_eval": "decode|resize(384)|value_range(-1, 1)",
}
"""What upstream's sweeps give a blank string, for every data set."""


def pipeline_of(root: Section, name: str) -> Pipeline | None:
    """Returns what `pp_train` or `pp_eval` does, or None if that is unsupported."""
    try:
        return parse_pipeline(root.get(name, str) or _OF_A_SWEEP[name])
    except PipelineError as error:
        root.unsupported(name, str(error))
        return None


def has_same_images(first: Pipeline, second: Pipeline) -> bool:
    """Returns whether two strings give images of one size and range."""
    return (first.size, first.mean, first.std) == (second.size, second.mean, second.std)


def read_preprocessing(root: Section, method: Method) -> None:
    """Translates both strings."""
    for name, target in (("pp_train", "task.augment"), ("pp_eval", "task.eval_transforms")):
        if not root.map(name, f"task.image, {target}", str):
            note = f"It is left blank for a sweep. Seedbed takes its usual {_OF_A_SWEEP[name]}."
            root.changed(name, note)
        if pipeline := pipeline_of(root, name):
            root.put(target, pipeline.transforms, name)
            _check_depth(root, name, pipeline)
    train, evaluation = pipeline_of(root, "pp_train"), pipeline_of(root, "pp_eval")
    if either := train or evaluation:
        image = {"size": either.size, "mean": either.mean, "std": either.std}
        root.put("task.image", image, "pp_train")
        root.put("task.multi_label", either.label_key == "labels" and has_sigmoids(root))
    if train:
        _read_smoothing(root, train)
    if train and evaluation and not has_same_images(train, evaluation):
        root.unsupported("pp_eval", "Seedbed evaluates at the size and range of pp_train.")
    if evaluation and (evaluation.on, evaluation.off) != (1, 0):
        root.unsupported("pp_eval", "Seedbed scores against labels of 1 and 0.")


def _check_depth(root: Section, name: str, pipeline: Pipeline) -> None:
    classes = len(root.get("label_indices", list[int] | None) or ())
    classes = classes or root.get("num_classes", int | None)
    if pipeline.depth and classes and pipeline.depth != classes:
        root.changed(
            name,
            f"Its onehot has {pipeline.depth:,} classes, on which upstream would fail. Seedbed "
            f"takes the model's {classes:,}.",
        )


def _read_smoothing(root: Section, pipeline: Pipeline) -> None:
    """Translates `onehot`'s values into the share of each target that is spread out."""
    spread_over = 2 if has_sigmoids(root) else pipeline.depth or 1
    smoothing = float(f"{pipeline.off * spread_over:.12g}")
    if math.isclose(pipeline.on, 1 - smoothing + pipeline.off):
        root.put("task.loss.label_smoothing", smoothing, "pp_train")
    else:
        root.unsupported("pp_train", "The on and off of its onehot are not a label smoothing.")
