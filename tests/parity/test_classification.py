import jax
import numpy as np
import pytest
from support import reference

from seedbed.data.transforms import CenterCrop, RandomResizedCrop
from seedbed.metrics.classes import CalibrationError
from seedbed.metrics.uncertainty import ood_measures, separation
from seedbed.resolve.experiment import load_config
from seedbed.tasks.classification import ClassificationConfig
from seedbed.tasks.classification.losses import SigmoidCrossEntropy, SoftmaxCrossEntropy

METRIC, IMAGES = reference("axlearn_classification_metric"), reference("axlearn_preprocessing")
LOSSES = reference("baselines_losses")
RESNET50 = load_config("resnet50_imagenet").task


def batch_of(labels):
    return {"label": np.array(labels), "valid": np.ones(len(labels), bool)}


@pytest.mark.parametrize("case", METRIC["cases"])
def test_axlearns_loss_gradient_and_accuracy(case):
    loss = {"type": "softmax_cross_entropy", "label_smoothing": case["label_smoothing"]}
    task = ClassificationConfig(num_classes=5, loss=loss).build()
    logits, batch = np.array(METRIC["logits"], np.float32), batch_of(case["labels"])
    value, gradient = jax.value_and_grad(lambda x: task.loss(x, batch)["classification"].compute())(
        logits
    )
    assert value == pytest.approx(case["loss"], rel=1e-5)
    np.testing.assert_allclose(gradient, case["dloss_dlogits"], atol=1e-6)
    top1 = task.metrics(logits, batch)["top1"]
    assert (top1.compute(), top1.weight) == pytest.approx((case["accuracy"], case["weight"]))


def test_pytorchs_class_weights():
    case = reference("pytorch")["weighted_loss"]
    weights = dict(zip("abc", case["weights"], strict=True))
    task = ClassificationConfig(classes=("a", "b", "c"), class_weights=weights).build()
    term = task.loss(np.array(case["logits"]), batch_of(case["labels"]))["classification"]
    assert term.compute() == pytest.approx(case["loss"], rel=1e-5)


def test_robustness_metrics_calibration():
    case = reference("baselines_calibration")["cases"]["random"]
    task = ClassificationConfig(num_classes=4).build()
    found = task.metrics(np.array(case["logits"]), batch_of(case["labels"]))
    for name, stored in {
        "nll": case["nll"],
        "brier": case["brier"],
        "ece": case["ece"]["15"],
    }.items():
        assert found[name].compute() == pytest.approx(stored, rel=1e-5)


def test_robustness_metrics_bin_edges():
    case = reference("baselines_calibration")["cases"]["bin_edges_and_zero_probability"]
    probabilities = np.float32(case["probs"])
    correct = probabilities.argmax(1) == case["labels"]
    state = CalibrationError.of(probabilities.max(1), correct, np.ones(6, bool))
    assert state.compute() == pytest.approx(case["ece"]["15"], rel=1e-5)


@pytest.mark.parametrize("name", LOSSES["cases"])
def test_uncertainty_baselines_losses(name):
    case, logits = LOSSES["cases"][name], np.float32(LOSSES["logits"])
    for key, loss in {
        "sigmoid_xent": SigmoidCrossEntropy,
        "softmax_xent": SoftmaxCrossEntropy,
    }.items():
        found = loss()(logits, np.float32(case["labels"]))
        np.testing.assert_allclose(found, case[key]["per_example"], 1e-5)


def test_the_imagenet21k_recipe_smooths_its_targets_as_upstream():
    one_hot, smoothed = (LOSSES["cases"][name] for name in ("one_hot", "on_0_9999_off_0_0001"))
    loss = load_config("vit_b16_imagenet21k").task.loss
    found = loss(np.float32(LOSSES["logits"]), np.float32(one_hot["labels"]))
    np.testing.assert_allclose(found, smoothed["sigmoid_xent"]["per_example"], 2e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("msp", "msp"), ("entropy",) * 2, ("max_logit", "mlogit")]
)
def test_uncertainty_baselines_out_of_distribution_scores(ours, theirs):
    stored = reference("baselines_ood")
    expected = stored["methods"][theirs]
    familiar, strange = (ood_measures(np.array(stored[f"logits_{x}"]))[ours] for x in ("in", "out"))
    np.testing.assert_allclose(strange, expected["scores_out"], 1e-5)
    assert list(separation(familiar, strange).values()) == pytest.approx(
        [expected["auroc"], expected["auprc"], expected["fprn"]]
    )


@pytest.mark.parametrize("case", IMAGES["eval_cases"])
def test_axlearns_evaluation_pixels(case):
    config = RESNET50.replace(image=RESNET50.image.replace(size=case["image_size"]))
    record = {"image": np.array(case["image"], np.uint8)}
    example = config.build().example(lambda _: record, 0, None, training=False)
    np.testing.assert_allclose(config.image.normalise(example["image"]), case["output"], atol=2e-5)


@pytest.mark.parametrize("case", IMAGES["centre_crop_boxes"])
def test_axlearns_centre_crop(case):
    box = CenterCrop().box(case["height"], case["width"])
    assert box == (case["top"], case["left"], case["side"], case["side"])


@pytest.mark.parametrize(
    ("crop", "source"), [(RESNET50.augment[0], IMAGES), (RandomResizedCrop(), reference("pytorch"))]
)
def test_random_crops_are_distributed_as_upstreams(crop, source):
    stored, rng = source["random_crop_statistics"], np.random.default_rng(0)
    _, _, height, width = np.array([crop.box(*stored["image"], rng) for _ in range(20_000)]).T
    area = height * width / np.prod(stored["image"])
    for name, values in {"area_fraction": area, "width_over_height": width / height}.items():
        np.testing.assert_allclose(
            np.quantile(values, stored["quantiles"]), stored[name], atol=0.025
        )
