import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import garden

import seedbed
from seedbed.errors import SeedbedError, UnsupportedError
from seedbed.importers.garden.bases import YOLOS
from seedbed.importers.garden.parse import leaves
from seedbed.resolve.experiment import load_config
from seedbed.resolve.rescale import rescaled

NO_DOWNLOAD = "task.load_darknet_weights=false"


def base(name, *overrides, **options):
    return garden(*[NO_DOWNLOAD] * (name == "yolo_v4_coco"), *overrides, base=name, **options)


def statuses(report, status):
    return {x.key for x in report.findings if x.status == status}


@pytest.mark.parametrize("name", YOLOS)
def test_a_full_dump_tells_its_base_and_each_mapped_number_changes_the_run(name, tmp_path):
    (tmp_path / "old.yaml").write_text(json.dumps(YOLOS[name]))
    report = seedbed.import_config(tmp_path / "old.yaml", *[NO_DOWNLOAD] * ("v4" in name))
    assert (report.base, report.experiment) == (name, base(name).experiment)
    numbers = [
        x for x in report.findings if x.status == "mapped" and type(x.value) in (bool, int, float)
    ]
    outcomes = [report.experiment]
    for key, _, value, *_ in numbers:
        if key.endswith(("depth_scale", "num_gpus")):  # Both are rounded down.
            continue
        other = {bool: not value, int: value + 1, float: value * 1.03125 or 0.01}[type(value)]
        with contextlib.suppress(SeedbedError):  # Some must change together with another.
            changed = base(name, f"{key}={other}").experiment
            assert changed != outcomes[0], key
            outcomes.append(changed)
    assert len(outcomes) > 0.6 * len(numbers) > 15


def test_the_recipe_rescales_to_darknets_batch():
    batch = ["train.batch_size=64"]
    scaled = rescaled(load_config("yolo_v4_coco"), load_config("yolo_v4_coco", batch), batch)
    assert (scaled.train.steps, scaled.schedule.boundaries) == (1_200_000, (400_000, 450_000))
    assert (scaled.schedule.learning_rate, scaled.schedule.warmup) == (0.00261, 1000)


def test_of_the_forks_two_seeds_the_idle_one_is_inert():
    report = base("yolo_v4_coco", "task.train_data.seed=3", "task.train_data.parser.seed=4")
    assert (report.experiment.seed, statuses(report, "inert") >= {"task.train_data.seed"}) == (
        4,
        True,
    )


def test_the_recipe_is_the_forks_experiment():
    ours = load_config("yolo_v4_coco")
    theirs = base(
        "yolo_v4_coco", "task.train_data.parser.pct_rand=0", "runtime.num_gpus=1"
    ).experiment
    assert (theirs.task, theirs.train, theirs.optimizer) == (ours.task, ours.train, ours.optimizer)
    assert theirs.schedule.replace(warmup=64_000) == ours.schedule


@pytest.mark.parametrize(
    ("day", "multi_scale"), [("2020-11-08", True), ("2020-12-07", False), ("2021-01-31", False)]
)
def test_the_forks_run_dumps_need_only_the_download_and_multi_scale_waived(
    shared, day, multi_scale
):
    file = shared / f"configs/model_garden/third_party/yolo_fork/run_{day}/params.yaml"
    waived = {"task.load_darknet_weights", *["task.train_data.parser.fixed_size"] * multi_scale}
    assert statuses(seedbed.import_config(file), "unsupported") == waived
    task = seedbed.import_config(file, allow=sorted(waived)).experiment.task
    assert (task.anchors, task.neck.kind) == (load_config("yolo_v4_coco").task.anchors, "pan")


def test_the_forks_files_tell_their_experiment(shared):
    folder = shared / "configs/model_garden/third_party/yolo_fork"
    assert seedbed.import_config(folder / "2021-09/darknet53.yaml").base == "darknet_classification"
    for name in ("run_2021-02-24/params.yaml", "2021-09/512.yaml"):
        with pytest.raises(UnsupportedError, match="YOLO of the experiment yolo_custom"):
            seedbed.show(folder / name)


def test_the_published_configs(shared):
    folder = shared / "configs/model_garden/2024"
    report = seedbed.import_config(folder / "yolo/yolov4_512_tpu.yaml")
    task, optimizer = report.experiment.task, report.experiment.optimizer
    assert (task.scale_xy, task.loss.max_delta, task.augment.mosaic.scale) == (
        (1.2, 1.1, 1.05),
        5 * 64,
        (0.2, 1.6),
    )
    assert (task.backbone.activation, task.neck.activation) == ("mish", "leaky_relu")
    assert (optimizer.type_name(), optimizer.bias_rate_from) == ("sgd_torch", 0)
    assert "task.train_data.parser.mosaic.mosaic_crop_mode" in statuses(report, "changed")
    tiny = seedbed.import_config(folder / "yolo/yolov4_tiny_416_tpu.yaml").experiment.task
    assert (tiny.backbone.type_name(), tiny.neck.kind, tiny.levels) == (
        "darknet_tiny",
        "tiny",
        (4, 5),
    )
    scaled = seedbed.import_config(folder / "scaled_yolo/yolo_l_p5_896_tpu.yaml").experiment.task
    assert (scaled.loss.object_weight, scaled.loss.weight) == ((2.8, 0.7, 0.28), 256)
    assert (scaled.augment.mixup, scaled.augment.hsv_gains) == (0.2, (0.015, 0.7, 0.4))


@pytest.mark.parametrize(
    "override",
    [
        "task.model.darknet_based_model=false",
        "task.model.loss.iou_normalizer.4=0.5",
        "task.model.loss.objectness_smooth.all=1",
        "task.model.detection_generator.box_type.all=scaled",
        "task.model.decoder.yolo_decoder.version=v3",
        "task.train_data.parser.aug_rand_angle=5",
        "task.train_data.parser.mosaic.mosaic_crop_mode=null",
    ],
)
def test_what_seedbed_lacks_is_named(override):
    assert statuses(base("yolo_darknet", override), "unsupported") == {override.partition("=")[0]}


def test_what_upstream_ignores_is_applied_unless_it_is_to_be_as_upstream():
    overrides = ("task.weight_decay=0.1", "task.model.loss.cls_normalizer.all=2")
    for as_upstream, expected in ((False, (0.1, 2)), (True, (0, 1))):
        experiment = base("yolo_darknet", *overrides, as_upstream=as_upstream).experiment
        assert (experiment.optimizer.kernel_l2_loss, experiment.task.loss.class_weight) == expected


KEYS = [
    (name, ".".join(path))
    for name, tree in YOLOS.items()
    for path, _ in leaves(tree["task"], ["task"])
]


@given(
    st.sampled_from(KEYS),
    st.sampled_from(["null", "-1", "0", "1e30", "true", "x", "[]", "[0]", "{a: 1}"]),
)
def test_any_value_is_imported_or_explained(place, value):
    with contextlib.suppress(SeedbedError):
        assert base(place[0], f"{place[1]}={value}").experiment.task.anchors_per_level > 0
