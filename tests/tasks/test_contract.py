"""What every task must do. A new one gets all of it by being listed."""

import json

import pytest
from detectors import (
    TINY_CASCADE,
    TINY_DETR,
    TINY_MASK_RCNN,
    TINY_NAS_FPN,
    TINY_RETINANET,
    TINY_SCALED_YOLO,
    TINY_YOLO,
)
from rankers import TINY as TINY_RANKER
from rankers import TINY_DCN, TINY_DLRM, films, write_columns
from sequences import TINY_REFORMER
from support import TINY, TINY_VIT, approximately, logged, saved_bytes, stepping, visible_devices
from tiny_backbones import NARROW_TABLES, TINY_BACKBONES
from videos import TINY_VIDEO

import seedbed
from seedbed.devices.hosts import ALONE
from seedbed.resolve.experiment import load_config, resolve
from seedbed.task import TaskConfig
from seedbed.training.job import Job

TASKS = {
    "classification": ("digits", *TINY, "task.dropout=0.1"),
    "multi-label, on a Darknet, with mixing": (
        *("digits", *TINY[2:], "task.backbone={type: darknet, blocks: [1], width: 8, csp: true}"),
        *("task.multi_label=true", "task.loss=sigmoid_cross_entropy", "task.mix.probability=0.3"),
    ),
    "a heteroscedastic ViT": (
        *("digits", *TINY[2:], TINY_VIT, "optimizer=adam", "schedule.learning_rate=0.01"),
        *("task.backbone.dropout=0.05", "task.backbone.stochastic_depth=0.05"),
        "task.heteroscedastic={factors: 2, samples: 5, chunk: 2}",
        "optimizer.frozen=[backbone/token]",
    ),
    "HetSNGP on a ResNet, averaged": (
        *("digits", *TINY, "optimizer=adam", "schedule.learning_rate=0.01", "ema.decay=0.9"),
        *("task.gaussian_process={features: 32, examples: 16}", "task.spectral_norm.bound=1"),
        "task.heteroscedastic={samples: 3}",
    ),
    "a BatchEnsemble ViT with Monte Carlo dropout": (
        *("digits", *TINY[2:], TINY_VIT, "optimizer=adam", "schedule.learning_rate=0.01"),
        *("task.batch_ensemble={members: 2, attention: true}", "task.backbone.dropout=0.05"),
        "task.dropout_samples=2",
    ),
    **TINY_BACKBONES,
    "a Reformer": (
        *("quick_reformer", *TINY_REFORMER, "task.model.dropout=0.05", "task.loss_chunk=20"),
        "schedule.learning_rate=0.02",
    ),
    "a decoder": (
        *("quick_reformer", *TINY_REFORMER, "schedule.learning_rate=0.02"),
        "task.model={type: decoder, width: 32, depth: 1, heads: 4, kv_heads: 2, mlp_width: 32}",
        *("task.model.attention=[full]", "task.model.dropout=0.05"),
    ),
    "RetinaNet": TINY_RETINANET,
    "Mask R-CNN": TINY_MASK_RCNN,
    "YOLO": TINY_YOLO,
    "Scaled-YOLOv4": TINY_SCALED_YOLO,
    "DETR on a dilated ResNet": (
        *TINY_DETR,
        "task.backbone={type: dilated_resnet, blocks: [1, 1], width: 4, output_stride: 4}",
    ),
    "video": TINY_VIDEO,
    "DLRM": TINY_DLRM,
    "DCN": TINY_DCN,
    "outside backbone and loss": (
        *("digits", *TINY[2:], "schedule.learning_rate=0.03"),
        *(
            "task.backbone=outside:StockNet",
            "task.backbone.width=16",
            "task.loss=outside:SquaredError",
        ),
    ),
    "outside task on a table": ("outside:ratings",),
}
SLOW = dict.fromkeys(["Mask R-CNN", "Scaled-YOLOv4", *TINY_BACKBONES], pytest.mark.slow)
VARIANTS = {
    **NARROW_TABLES,
    "a mobile SpineNet": (
        *("digits", *TINY[2:]),
        "task.backbone={type: 'tiny_backbones:FewNodes', expansion: 1, se_ratio: 0}",
    ),
    "NAS-FPN": (*TINY_NAS_FPN, "task.detections={candidates: 12, count: 5}", "train.batch_size=2"),
    "a decoder with LoRA, ALiBi, and sliding and sigmoid attention": (
        *(*TASKS["a decoder"], "task.lora.rank=2", "task.model.positions=alibi"),
        *("task.model.depth=2", "task.model.attention=[{type: sliding, window: 8}, sigmoid]"),
    ),
    "a Reformer with fixed-base positions": (
        *TASKS["a Reformer"],
        "task.model.positions=fixed_base",
    ),
    "Cascade R-CNN": (
        *(*TINY_CASCADE, "task.masks=null", "task.rpn.eval_proposals.candidates=12"),
        "train.batch_size=2",
    ),
}
"""Relatives of models in `TASKS`, which take one test only to save the time of compiling."""


def every_task(smoke=()):
    marks = SLOW | dict.fromkeys(smoke, pytest.mark.smoke)
    return [pytest.param(name, marks=marks.get(name, ())) for name in TASKS]


@pytest.fixture(params=every_task())
def experiment(request):
    config, *overrides = TASKS[request.param]
    return load_config(config, overrides)


def test_every_built_in_task_is_listed():
    listed = {load_config(config).task.type_name() for config, *_ in TASKS.values()}
    assert listed >= set(TaskConfig.types)


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_variants_resume_exactly(name, tmp_path):
    config, *overrides = VARIANTS[name]
    overrides.append("eval.batch_size=16")  # The test compiles for this size anyway.
    test_resuming_is_exact_and_padding_counts_for_nothing(load_config(config, overrides), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "columns"),
    [
        ("quick_dcn", "{label: stars, label_type: number, weight: trust, group: user}"),
        ("quick_dlrm", "{label: verdict}"),
    ],
)
def test_rankers_of_numbers_and_of_classes_resume_exactly(recipe, columns, tmp_path):
    table = {name: x for name, x in films().items() if name not in ("ticket", "liked")}
    write_columns(file := tmp_path / "films.csv", table)
    experiment, _ = resolve(recipe, [*TINY_RANKER, f"task.columns={columns}"], str(file))
    test_resuming_is_exact_and_padding_counts_for_nothing(experiment, tmp_path)


def test_the_config_survives_yaml(experiment, tmp_path):
    (tmp_path / "run.yaml").write_text(experiment.to_yaml())
    assert load_config(tmp_path / "run.yaml") == experiment


def test_one_batch_is_overfitted(experiment):
    job = Job(experiment, experiment.splits(), ALONE)
    (state, step), losses = stepping(job.experiment), []
    with job.loader.training(range(1)) as batches:
        batch, _ = next(batches)
    for number in range(300):
        state, measured = step(state, batch, experiment.schedule.learning_rate, number)
        losses.append(sum(measured.terms.values()))
    assert min(losses[-20:]) < 0.35 * losses[0]


@pytest.mark.parametrize("experiment", every_task(["classification", "DLRM"]), indirect=True)
def test_resuming_is_exact_and_padding_counts_for_nothing(experiment, tmp_path):
    seedbed.train(experiment, out=tmp_path / "whole")
    assert seedbed.train(experiment, out=tmp_path / "parts", stop_at=5).step == 5
    run = seedbed.train(experiment, out=tmp_path / "parts")
    assert saved_bytes(tmp_path / "parts") == saved_bytes(tmp_path / "whole")
    assert logged(tmp_path / "parts") == logged(tmp_path / "whole")

    whole, *padded = (
        seedbed.evaluate(run.path, "eval.max_examples=37", f"eval.batch_size={size}")[0]
        for size in (37, 8, 16)
    )
    assert whole["examples"] == 37
    assert padded == approximately([whole, whole], 1e-5)


@pytest.mark.slow
def test_two_devices_give_what_one_does(experiment, tmp_path):
    settings = ("train.steps=5", "train.batch_size=9", "mesh.fully_sharded=true")
    seedbed.train(experiment, *settings, out=tmp_path / "one")
    with visible_devices(2):
        seedbed.train(experiment, *settings, out=tmp_path / "two")
    assert json.loads((tmp_path / "two" / "environment.json").read_text())["mesh"] == "2x1"
    assert logged(tmp_path / "two") == approximately(logged(tmp_path / "one"), 1e-3)


@pytest.mark.parametrize("name", every_task(["a Reformer", "RetinaNet", "video"]))
@pytest.mark.parametrize(
    ("precision", "remat"),
    [
        ("bfloat16", "true"),
        pytest.param("float16", "true", marks=pytest.mark.slow),
        pytest.param("float16", "false", marks=pytest.mark.slow),
    ],
)
def test_half_precision_in_parts_follows_float32_on_fake_data(
    name, precision, remat, made_once, tmp_path
):
    def train(out, *settings):
        seedbed.train(*TASKS[name], "train.microbatches=2", *settings, out=out, fake_data=True)
        return out

    full = logged(made_once(f"{name} in float32", train))
    settings = [f"train.precision={precision}", f"train.remat={remat}"]
    if precision == "float16":
        settings.append("train.initial_loss_scale=128")  # The default skips steps until it fits.
    half = logged(train(tmp_path, *settings))

    # The first step starts from the same weights, so only rounding separates the two runs.
    terms = [key for key in full[0] if key.partition("/")[0] == "loss"]
    for key in terms:
        assert half[0][key] == pytest.approx(full[0][key], rel=0.02, abs=1e-6), key
    # In bfloat16, YOLO's is 5% off, and HetSNGP's up to 4% either way, depending on the seed.
    is_sensitive = name.startswith(("YOLO", "HetSNGP")) and precision == "bfloat16"
    tolerance = 0.1 if is_sensitive else 0.03
    assert half[0]["l2_grads"] == pytest.approx(full[0]["l2_grads"], rel=tolerance)
    assert half[0]["l2_grads"] != full[0]["l2_grads"], "the step ran in float32"

    # Then the weights drift apart, by up to 8% of a step's loss and 2% of the evaluation's.
    assert [row["loss"] for row in half] == pytest.approx([row["loss"] for row in full], rel=0.2)
    *_, last, scores = half
    assert last["l2_grads"] > 0
    assert scores["examples"] == 64
    assert scores["loss"] == pytest.approx(full[-1]["loss"], rel=0.06)
