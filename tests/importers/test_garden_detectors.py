import contextlib
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import HUB, garden

import seedbed
from seedbed.errors import InputError, SeedbedError, UnsupportedError
from seedbed.importers.garden.bases import DETECTORS
from seedbed.importers.garden.parse import leaves
from seedbed.resolve.experiment import load_config


@pytest.fixture
def load(tmp_path):
    def load(tree, *overrides, **options):
        (tmp_path / "old.yaml").write_text(json.dumps(tree))
        return seedbed.import_config(tmp_path / "old.yaml", *overrides, **options)

    return load


def test_a_base_is_the_recipe_of_its_name_where_the_seed_has_not_changed():
    ours, theirs = load_config(name := "maskrcnn_spinenet_coco"), garden(base=name).experiment
    assert (theirs.task, theirs.train, theirs.optimizer) == (ours.task, ours.train, ours.optimizer)


@pytest.mark.parametrize("base", ["retinanet_resnetfpn_coco", "maskrcnn_spinenet_coco"])
def test_a_full_dump_tells_its_base_and_each_mapped_number_changes_the_run(base, load):
    report = load(DETECTORS[base])
    assert (report.base, report.experiment) == (base, garden(base=base).experiment)
    numbers = [
        x
        for x in report.findings
        if x.status == "mapped"
        and x.key.startswith("task.")
        and type(x.value) in (bool, int, float)
    ]
    assert len(numbers) > 25
    outcomes = {report.experiment.to_yaml()}
    for key, _, value, *_ in (x for x in numbers if "scale_stem" not in x.key):  # It is 1 x 64.
        other = {bool: not value, int: value + 1, float: value * 1.0625 or 0.01}[type(value)]
        with contextlib.suppress(SeedbedError):  # Some must change together with another.
            text = garden(f"{key}={other}", base=base).experiment.to_yaml()
            assert text not in outcomes, key
            outcomes.add(text)
    assert len(outcomes) > len(numbers) - 8


@pytest.mark.parametrize("base", DETECTORS)
def test_a_full_dump_needs_no_base(base, load):
    found, expected = load(DETECTORS[base]).experiment, garden(base=base).experiment
    assert found.replace(imported=None) == expected.replace(imported=None)


def test_where_seedbed_departs_it_says_so(load):
    data = {"tfds_name": "coco/2017", "tfds_split": "train", "global_batch_size": 8}
    tree = {"runtime": {"num_gpus": 2}, "task": {"annotation_file": "a.json", "train_data": data}}
    with pytest.raises(InputError, match=r"--experiment: retinanet_resnetfpn_coco, .*maskrcnn_res"):
        load(tree)
    report = load(tree, base="retinanet_resnetfpn_coco")
    changed = [x.key.rpartition(".")[2] for x in report.findings if x.status == "changed"]
    assert changed == ["annotation_file", "tfds_name", "global_batch_size"]
    task = report.experiment.task
    assert (task.norm.group_size, task.backbone.norm.group_size) == (4, 4)


def test_published_weights_bring_a_detector_their_conventions_but_not_their_size(tmp_path):
    (file := tmp_path / "old.yaml").write_text(json.dumps(DETECTORS["retinanet_resnetfpn_coco"]))
    task = yaml.safe_load(seedbed.show(file, f"init.weights={HUB / 'resnet'}"))["task"]
    assert (task["backbone"]["padding"], task["backbone"]["norm"]["epsilon"]) == ("symmetric", 1e-5)
    assert (task["image"]["size"], task["norm"]["epsilon"]) == ([640, 640], 1e-3)


def test_faster_rcnn_the_loss_weight_and_both_spellings():
    experiment = garden(
        *("task.model.include_mask=false", "task.losses.loss_weight=2", "task.rpn.width=8"),
        *("trainer.best_checkpoint_export_subdir=best", "trainer.best_checkpoint_eval_metric=AP50"),
        base="maskrcnn_resnetfpn_coco",
    ).experiment
    task = experiment.task
    assert (task.masks, task.rpn.width, experiment.checkpoint.best) == (None, 8, "ap50")
    assert (task.rpn.score_weight, task.box_head.box_weight) == (2, 2)
    assert experiment.optimizer.kernel_l2_loss == 8e-5


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task.model.decoder.type=aspp", "no 'aspp'|segmentation"),
        ("task.model.detection_generator.soft_nms_sigma=0.5", "no soft NMS"),
        ("task.train_data.parser.aug_type.type=ssd_random_crop", "no 'ssd_random_crop'"),
        ("task.init_checkpoint_modules=decoder", "Write all, backbone or"),
    ],
)
def test_refusals(override, message):
    with pytest.raises(UnsupportedError, match=message):
        garden(override, base="retinanet_resnetfpn_coco").to_yaml()


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ({"head": {"heatmap_bias": -2.19}, "backbone": {"type": "hourglass"}}, "have CenterNet"),
        ({"mask_head": {"convnet_variant": "hourglass52"}}, "have DeepMAC"),
        ({"include_mask": True, "segmentation_model": {"num_classes": 9}}, "have a panoptic"),
    ],
)
def test_other_detectors_are_refused_by_their_own_names(model, name, load):
    for base in (None, "maskrcnn_resnetfpn_coco"):
        with pytest.raises(UnsupportedError, match=name):
            load({"task": {"model": model}}, base=base).to_yaml()


def test_a_file_that_may_be_panoptic_is_not_taken_for_a_mask_rcnn(tmp_path, load):
    tree = {"task": {"annotation_file": "a.json", "train_data": {"global_batch_size": 64}}}
    with pytest.raises(InputError, match=r"maskrcnn_mobilenet_coco.*If it was panoptic_fpn_coco"):
        load(tree)
    (folder := tmp_path / "projects/panoptic/configs/experiments").mkdir(parents=True)
    (folder / "r50fpn.yaml").write_text(json.dumps(tree))
    with pytest.raises(UnsupportedError, match="of the experiment panoptic_fpn_coco"):
        seedbed.import_config(folder / "r50fpn.yaml").to_yaml()


def test_cascade_and_mobile_files_are_imported_as_what_they_are(shared, load):
    folder = shared / "configs/upstream/model_garden/vision/maskrcnn"
    file = folder / "coco_mobilenetv2_mrcnn_tpu.yaml"
    mobile = seedbed.import_config(file)
    task = mobile.experiment.task
    assert (mobile.base, task.backbone.type_name()) == ("maskrcnn_mobilenet_coco", "mobilenet")
    uncommented = yaml.safe_load((folder / "coco_spinenet49_cascadercnn_tpu.yaml").read_text())
    cascade = load(uncommented)
    head = cascade.experiment.task.box_head
    assert (cascade.base, head.cascade, head.ensemble) == (
        "cascadercnn_spinenet_coco",
        (0.7,),
        True,
    )


@pytest.mark.parametrize("key", ["nms_version=batched", "use_batched_nms=true"])
def test_batched_nms_makes_no_cut_before_it_suppresses(key):
    generator = "task.model.detection_generator"
    report = garden(
        f"{generator}.{key}", f"{generator}.pre_nms_top_k=7", base="retinanet_spinenet_coco"
    )
    assert report.experiment.task.detections.candidates == "all"
    assert [x.status for x in report.findings if x.key.startswith(generator)] == ["mapped", "inert"]


@pytest.mark.parametrize(
    ("base", "policy", "status"),
    [
        ("retinanet", {"type": "randaug"}, "mapped"),
        ("maskrcnn", {"type": "randaug"}, "changed"),
        ("retinanet", {"type": "autoaug"}, "changed"),
        ("maskrcnn", {"type": "autoaug", "autoaug": {"augmentation_name": "simple"}}, "mapped"),
        (
            "retinanet",
            {"type": "autoaug", "autoaug": {"augmentation_name": "detection_v0"}},
            "mapped",
        ),
    ],
)
def test_a_policy_is_changed_where_upstream_leaves_the_boxes_behind(base, policy, status):
    key = "task.train_data.parser.aug_type"
    report = garden(f"{key}={json.dumps(policy)}", base=f"{base}_spinenet_coco")
    assert report.experiment.task.augment.policy.type_name()[:4] == policy["type"][:4]
    assert [x.status for x in report.findings if x.key == f"{key}.type"] == [status]


KEYS = sorted(
    {
        (base, ".".join(path[:n]))
        for base, tree in DETECTORS.items()
        for path, _ in leaves(tree["task"], ("task",))
        for n in (-1, None)
    }
)
VALUES = ["null", "-1", "0", "0.5", "1e30", "true", "x", "''", "[]", "[0]", "{}", "{a: 1}"]


@given(st.sampled_from(KEYS), st.sampled_from(VALUES))
def test_any_value_is_imported_or_explained(key, value):
    with contextlib.suppress(SeedbedError):
        assert garden(f"{key[1]}={value}", base=key[0]).experiment.train.steps > 0
