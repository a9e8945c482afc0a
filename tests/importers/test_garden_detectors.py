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


def test_where_seedbed_departs_it_says_so(load):
    data = {"tfds_name": "coco/2017", "tfds_split": "train", "global_batch_size": 8}
    tree = {"runtime": {"num_gpus": 2}, "task": {"annotation_file": "a.json", "train_data": data}}
    with pytest.raises(
        InputError, match="--experiment: retinanet_resnetfpn_coco, maskrcnn_resnetf"
    ):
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
        ("task.model.decoder.type=nasfpn", "no 'nasfpn'"),
        ("task.model.detection_generator.soft_nms_sigma=0.5", "no soft NMS"),
        ("task.train_data.parser.aug_type.type=randaug", "no augmentation policies"),
        ("task.init_checkpoint_modules=all", "reads only a ResNet backbone"),
    ],
)
def test_refusals(override, message):
    with pytest.raises(UnsupportedError, match=message):
        garden(override, base="retinanet_resnetfpn_coco").to_yaml()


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
