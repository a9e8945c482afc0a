import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import garden, reference, run_cli, taking_less_than

import seedbed
from seedbed.errors import ConfigError, DataError, InputError, SeedbedError, UnsupportedError
from seedbed.importers.garden import parse
from seedbed.importers.garden.bases import BASES, restrictions_of
from seedbed.importers.garden.parse import leaves
from seedbed.importers.garden.restrictions import restriction_error
from seedbed.resolve.experiment import load_config

FILE = """\
runtime:
  mixed_precision_dtype: float16
  loss_scale: '128'
  num_gpus: 2
task:
  model:
    backbone:
      type: resnet
      resnet: {model_id: 18}
  train_data:
    global_batch_size: 64
    crop_area_range: !!python/tuple
    - 0.5
    - 1.0
  losses:
    label_smoothing: 0.2
  losses:
    l2_weight_decay: 5e-4
trainer:
  train_steps: 1000.0
  optimizer_config:
    optimizer:
      adam: {beta_1: 0.5}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, **options):
        (tmp_path / "old.txt").write_bytes(text.encode())
        return seedbed.import_config(tmp_path / "old.txt", *overrides, **options)

    return load


def statuses(report):
    return {finding.key.rpartition(".")[2]: finding.status for finding in report.findings}


@pytest.mark.parametrize("name", [x for x in BASES if x != "yolo_v4_coco"])  # 2.20 lacks that.
def test_each_base_is_upstreams_leaf_by_leaf(name):
    expected = reference("garden_experiments")[name]
    assert dict(leaves(BASES[name])) == dict(leaves(expected["config"]))
    assert list(restrictions_of(name)) == expected["restrictions"]


@pytest.mark.smoke
def test_every_key_gets_one_status_with_its_line(load):
    report = load(FILE)
    assert [(x.line, x.key.rpartition(".")[2], x.status) for x in report.findings] == [
        (2, "mixed_precision_dtype", "mapped"),
        (3, "loss_scale", "mapped"),
        (4, "num_gpus", "mapped"),
        (8, "type", "mapped"),
        (9, "model_id", "mapped"),
        (11, "global_batch_size", "mapped"),
        (12, "crop_area_range", "changed"),
        (16, "label_smoothing", "inert"),
        (18, "l2_weight_decay", "mapped"),
        (20, "train_steps", "mapped"),
        (23, "beta_1", "inert"),
    ]
    task, train = report.experiment.task, report.experiment.train
    assert (train.steps, train.loss_scale, task.backbone.norm.group_size) == (1000, 128, 32)
    assert (task.loss.label_smoothing, task.augment[0].area) == (0, (0.5, 1))
    assert report.assumed["--base"][0] == report.base == "resnet_imagenet"
    assert report.assumed["task.model.num_classes"] == (1001, "task.num_classes")
    assert load(FILE, as_upstream=True).experiment.task.augment[0].area == (0.08, 1)


def test_a_file_as_people_save_it_imports_alike(load):
    messy = "\ufeff" + FILE.replace("\n", "  # a note\r\n")
    assert load(messy) == load(FILE)


def test_overrides_in_either_spelling(load):
    theirs = load(FILE, "trainer.train_steps=10,task.model.input_size=[32,32,3]").experiment
    assert theirs == load(FILE, "train.steps=10", "task.image.size=32").experiment
    assert theirs.train.steps == 10


@pytest.mark.parametrize(
    ("override", "error", "message"),
    [
        ("trainer.train_stpes=10", ConfigError, "Did you mean trainer.train_steps?"),
        ("task.modle.num_classes=3", ConfigError, "Did you mean task.model.num_classes?"),
        ("trainer.train_steps=ten", ConfigError, "train_steps must be a valid integer, not 'ten'"),
        ("trainer.train_steps=true", ConfigError, "cannot be true or false"),
        (
            "trainer.train_steps=0",
            ConfigError,
            "(trainer.train_steps): train.steps must be greater",
        ),
        ("restrictions=[trainer.train_steps < 5]", ConfigError, "does not hold: the values are"),
        (
            "runtime.mixed_precision_dtype=float17",
            UnsupportedError,
            "It supports: float32, bfloat16",
        ),
        ("task.model.backbone.type=revnet", UnsupportedError, "revnet"),
        ("task.model.backbone.resnet.bn_trainable=false", UnsupportedError, "--allow KEY"),
        (
            "trainer.optimizer_config.optimizer={type: lars, "
            "lars: {exclude_from_layer_adaptation: [conv2d_3]}}",
            UnsupportedError,
            "Keras's numbering",
        ),
    ],
)
def test_refusals(load, override, error, message):
    with pytest.raises(error) as caught:
        load(FILE, override).to_yaml()
    assert message in str(caught.value)


def test_a_waiver_is_recorded_and_must_waive_something(load):
    text = FILE.replace("    crop_area_range:", "    three_augment: true\n    crop_area_range:")
    report = load(text, allow=["task.train_data.three_augment"])
    assert report.experiment.imported.waived == ("task.train_data.three_augment",)
    assert statuses(report)["three_augment"] == "changed"
    with pytest.raises(InputError, match="no such key is unsupported"):
        load(FILE, allow=["task.train_data.three_augment"])


def test_an_override_leaves_no_trace_in_the_next_import(load):
    before = load(FILE).experiment
    # Overrides reach the draft only if it is invalid without them.
    invalid = FILE.replace("1000.0", "-1")
    changed = load(invalid, "train.steps=5", "task.backbone.init.scale=7").experiment
    assert changed.task.backbone.init.scale == 7
    assert load(FILE).experiment == before


def test_a_waiver_of_a_supported_key_changes_nothing(load, caplog):
    assert load(FILE, allow=["task.model"]).experiment == load(FILE).experiment
    assert "--allow task.model: Seedbed supports this" in caplog.text
    text = FILE.replace("  model:", "  freeze_backbone: true\n  model:")
    assert load(text, allow=["task.freeze_backbone"]).experiment.optimizer.frozen == ("backbone",)


def test_the_base_is_asked_for_when_the_file_does_not_tell(load):
    with pytest.raises(InputError, match="Add --base"):
        load("trainer: {train_steps: 5}")
    with pytest.raises(InputError, match="Did you mean resnet_imagenet"):
        load("trainer: {train_steps: 5}", base="resnet_imagnet")
    assert load("# --experiment_type=resnet_rs_imagenet\ntrainer: {train_steps: 5}").experiment.ema
    with pytest.raises(InputError, match="for another framework's config"):
        seedbed.show("digits", base="resnet_imagenet")


def test_buckets_are_mapped_and_never_opened(tmp_path):
    tiny = (
        "task.model.backbone.resnet={model_id: 10, depth_multiplier: 0.0625}",
        "train.batch_size=2",
    )
    experiment = garden(*tiny, "task.train_data.input_path=s3://bucket/train*").experiment
    assert seedbed.check(experiment, "task.image.size=8").parameters > 0
    with pytest.raises(DataError, match=r"opens no data in a bucket.*--data PATH"):
        seedbed.train(experiment, out=tmp_path)


def test_augmentation_and_the_best_checkpoint_are_carried_over():
    experiment = garden(
        "task.train_data={color_jitter: 0.4, random_erasing: {probability: 0.5}}",
        "task.train_data.mixup_and_cutmix={cutmix_alpha: 0, label_smoothing: 0.2}",
        "task.train_data.aug_type.randaug.exclude_ops=[Cutout, TranslateX]",
        "trainer.best_checkpoint_export_subdir=best",
        "trainer.best_checkpoint_eval_metric=top_5_accuracy",
        base="resnet_rs_imagenet",
    ).experiment
    crop, _, jitter, rand, erasing = experiment.task.augment
    assert (crop.resize, jitter.contrast, erasing.probability) == (False, 0.4, 0.5)
    assert (rand.exclude, rand.translate) == (("cutout", "translate_x"), 10)
    assert (experiment.task.mix.mixup_alpha, experiment.task.loss.label_smoothing) == (0.8, 0.2)
    assert experiment.checkpoint.best == "top5"


def test_restrictions_hold_where_upstreams_do():
    stored = reference("garden_behaviour")["restrictions"]
    root = parse(json.dumps(stored["params"]), "file", [], False)[""]
    assert {text: restriction_error(text, root) is None for text in stored["cases"]} == stored[
        "cases"
    ]


@pytest.mark.parametrize(
    "text",
    [
        "trainer:\n a0: &a0 [x, x]\n"
        + "".join(f" a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25)),
        "trainer: " + "x" * 2**23,
        "trainer: !!python/object/apply:os.system [ls]",
    ],
    ids=["bomb", "large", "tag"],
)
def test_hostile_files_are_refused_quickly(load, text):
    with taking_less_than(2), pytest.raises(InputError, match=r"limit|not supported"):
        load(text)


KEYS = [
    ".".join(path[:n]) for base in BASES.values() for path, _ in leaves(base) for n in (-1, None)
]
VALUES = st.sampled_from(
    ["null", "-1", "0", "0.5", "1e30", "true", "x", "''", "[]", "[0]", "{}", "{a: 1}"]
)


@given(st.lists(st.tuples(st.sampled_from(sorted(set(KEYS))), VALUES), min_size=1, max_size=2))
def test_any_value_is_imported_or_explained(changes):
    with contextlib.suppress(SeedbedError):
        report = garden(*(f"{key}={value}" for key, value in changes), base="resnet_rs_imagenet")
        assert report.experiment.train.steps > 0


def test_the_command_reports_first_what_matters_and_writes_a_short_config(tmp_path):
    (tmp_path / "old.yaml").write_text(FILE)
    result = run_cli("import", "old.yaml", "-o", "new.yaml", cwd=tmp_path)
    assert result.stdout.index("\nchanged\n") < result.stdout.index("\nmapped\n")
    assert len((tmp_path / "new.yaml").read_text().splitlines()) < 90
    (tmp_path / "shown.yaml").write_text(run_cli("show", "old.yaml", cwd=tmp_path).stdout)
    assert load_config(tmp_path / "new.yaml") == load_config(tmp_path / "shown.yaml")

    lacking = "task.model.backbone.resnet.bn_trainable=false"
    refused = run_cli("import", "old.yaml", lacking, "--json", cwd=tmp_path)
    report = json.loads(refused.stdout)
    assert (refused.returncode, report["dialect"]) == (3, "model_garden")
    assert report["findings"][-1].keys() == {"key", "line", "value", "status", "note"}
    assert report["findings"][-1]["status"] == "unsupported"
