"""Reads what upstream scores beside its splits: other distributions, soft labels and few shots."""

from seedbed.importers.baselines.inputs import tfds_source
from seedbed.importers.baselines.methods import Method
from seedbed.importers.baselines.pipelines import PipelineError, parse_pipeline
from seedbed.importers.baselines.preprocessing import has_same_images, pipeline_of
from seedbed.importers.ledger import Section

_MEASURES = {
    "msp": "msp",
    "entropy": "entropy",
    "mlogit": "max_logit",
    "maha": "mahalanobis",
    "rmaha": "relative_mahalanobis",
}
_DataSet = tuple[str, str, str]
"""A name in TFDS, a training split and a test split."""
_SOFT_LABELS = {"cifar_10h": "CIFAR-10H", "imagenet_real": "ImageNet ReaL"}


def read_protocol(root: Section, method: Method) -> None:
    """Translates the further evaluations, which in Seedbed are `seedbed eval`'s."""
    root.require("ece_num_bins", 15)
    root.require("subpopl_cifar_data_file", None, "", feature="evaluation by subpopulation")
    root.inert("Only the evaluation by subpopulation reads it.", "pp_eval_subpopl_cifar")
    _read_ood(root)
    _read_few_shot(root, root["fewshot"])
    for key, title in _SOFT_LABELS.items():
        _read_soft_labels(root, key, title)


def _read_ood(root: Section) -> None:
    root.inert("No trainer reads it.", "ood_dataset", "ood_num_classes")
    if root.get("ood_dataset") and not root.get("ood_datasets"):
        note = "Upstream ignores it, and so does Seedbed. To score these, name it ood_datasets."
        root.changed("ood_dataset", note)
    names = root.map("ood_datasets", "eval.ood", list[str] | None)
    measures = root.map("ood_methods", "eval.ood_measures", list[str] | None)
    if not (names and measures):
        idle = ["ood_split", "pp_eval_ood"]
        if not names:
            idle.append("ood_methods")
        if not measures:
            idle.append("ood_datasets")
        root.inert("Nothing is scored without both ood_datasets and ood_methods.", *idle)
        return
    split = root.map("ood_split", "eval.ood", str)
    sets = {name: tfds_source(root, name, split) | {"label_key": None} for name in names}
    root.put("eval.ood", sets, "ood_datasets")
    note = "Upstream scores them during training. Seedbed's `eval` does, as eval.ood."
    root.changed("ood_datasets", note)
    if unknown := [each for each in measures if each not in _MEASURES]:
        note = f"Seedbed has no {unknown[0][:100]}. It supports: {', '.join(_MEASURES)}."
        root.unsupported("ood_methods", note)
    known = [_MEASURES[each] for each in measures if each in _MEASURES]
    root.put("eval.ood_measures", known or None, "ood_methods")
    _check_like_evaluation(root, "pp_eval_ood", root.get("pp_eval_ood", list[str], []))


def _read_few_shot(root: Section, few_shot: Section) -> None:
    """Translates `fewshot`, which the trainers as they are published accept and never run."""
    prefix = few_shot.key("datasets.")
    names = [key.removeprefix(prefix) for key in few_shot.stated() if key.startswith(prefix)]
    if root.ledger.as_upstream or not names:
        few_shot.inert("Upstream ignores it." if names else "It names no data sets.")
        return
    target, sets = "eval.few_shot", {}
    for name in names:
        data, train, test = few_shot.map(f"datasets.{name}", f"{target}.sets", _DataSet)
        sets[name] = {
            "train": tfds_source(root, data, train),
            "test": tfds_source(root, data, test),
        }
        if other := few_shot.map(f"ood_datasets.{name}", f"{target}.sets", _DataSet | None):
            sets[name]["ood"] = tfds_source(root, other[0], other[2]) | {"label_key": None}
    for key in few_shot.stated("ood_datasets"):
        if key.removeprefix(few_shot.key("ood_datasets.")) not in names:
            root.inert("It goes with none of the data sets.", key)
    few_shot.put(target, {"sets": sets, "seed": None}, "datasets")
    few_shot.copy("shots", f"{target}.shots", list[int])
    few_shot.copy("l2_regs", f"{target}.l2", list[float])
    few_shot.put(f"{target}.choose_l2_on", "other_sets" if len(sets) > 1 else "spare")
    scheme = few_shot.map("l2_selection_scheme", f"{target}.choose_l2_on", str, "all")
    if scheme != "leave-self-out" or len(sets) == 1:
        note = "Seedbed never chooses the penalty by a data set's own test split."
        few_shot.changed("l2_selection_scheme", note)
    few_shot.changed(
        "log_steps",
        "Upstream's trainers skip their few-shot evaluation. `seedbed eval` runs it, on the data "
        "sets that are on disk.",
    )
    for name in filter(few_shot.stated, ("pp_train", "pp_eval")):
        few_shot.changed(name, "Seedbed prepares these images as the config's own pp_eval does.")
    if few_shot.get("representation_layer") == "pre_logits" and not root.get(
        "model.representation_size"
    ):
        few_shot.inert("These are the features that the head reads.", "representation_layer")
    else:
        few_shot.changed(
            "representation_layer",
            "Seedbed takes the features that the head reads, after the tanh.",
        )
    few_shot.inert(
        "It only affects the speed or the order of the results.", "batch_size", "walk_first"
    )


def _read_soft_labels(root: Section, key: str, title: str) -> None:
    switch, preprocessing = f"eval_on_{key}", f"pp_eval_{key}"
    if not root.get(switch, bool, False):
        root.inert("It is off.", switch)
        root.inert(f"{switch} is off.", preprocessing, f"{key}_split")
        return
    note = (
        f"Upstream scores {title}'s labels during training. Seedbed downloads nothing: give their "
        "file to `seedbed eval --soft-labels`."
    )
    for name in (switch, *root.stated(f"{key}_split")):
        root.changed(name, note)
    _check_like_evaluation(root, preprocessing, [root.get(preprocessing, str)])


def _check_like_evaluation(root: Section, name: str, strings: list[str]) -> None:
    """Checks that further strings treat images as `pp_eval` does, since Seedbed has only that."""
    root.inert("It treats images as pp_eval does, which is all that Seedbed supports.", name)
    usual = pipeline_of(root, "pp_eval")
    for text in strings:
        try:
            own = parse_pipeline(text)
        except PipelineError as error:
            root.unsupported(name, str(error))
            return
        if usual and not (has_same_images(own, usual) and own.transforms == usual.transforms):
            root.unsupported(name, "Seedbed treats all evaluation images as pp_eval does.")
