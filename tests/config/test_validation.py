import pytest

from seedbed import Experiment
from seedbed.config.inspection import inert_settings
from seedbed.errors import ConfigError
from seedbed.resolve.experiment import load_config

FILE = """\
task:
  type: classification
train:
  steps: 10
  batch_size: 4
optimizer:
  type: sgd
  momentum: 0.8
schedule:
  type: cosine
  learning_rate: 3e-4
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text=FILE, *overrides):
        (tmp_path / "run.yaml").write_text(text)
        return load_config("run.yaml", overrides)

    monkeypatch.chdir(tmp_path)
    return load


def mistakes(load, *arguments):
    with pytest.raises(ConfigError) as caught:
        load(*arguments)
    return str(caught.value).splitlines()


@pytest.mark.smoke
def test_all_mistakes_come_together_with_their_lines(load):
    text = FILE.replace("momentum", "momentun").replace("3e-4", "fast").replace("cation", "kation")
    text = text.replace("steps: 10", "steps: 0").replace("batch_size: 4", "steps: 0")
    assert sorted(mistakes(load, text + "sede: 1\n", "log.evry=3", "oops")) == [
        "override log.evry=3: log.evry is not a setting of log. Did you mean every?",
        "override oops: write key=value, such as train.steps=100. Unset with null.",
        "run.yaml:11: schedule.learning_rate must be a number, not 'fast'.",
        "run.yaml:12: sede is not a setting of an experiment. Did you mean seed?",
        "run.yaml:2: task.type: classifikation is not a known type. Did you mean classification?",
        "run.yaml:3: train.batch_size is missing. The number of examples per update, over all "
        "devices.",
        "run.yaml:5: train.steps is already set at run.yaml:4. Remove one of the two.",
        "run.yaml:5: train.steps must be greater than 0, not 0.",
        "run.yaml:8: optimizer.momentun is not a setting of sgd. Did you mean momentum?",
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("learning_rate=1", "Did you mean schedule.learning_rate?"),
        ("train.batch_size=true", "expected a number, not true or false"),
        ("train.batch_size=2.5", "must be a whole number, not 2.5"),
        ("schedule.learning_rate=nan", "must be a finite number"),
        ("schedule.warmup=soon", "Write steps (500), '5 epochs' or '10%'"),
        ("schedule.warmup=1.0", "ambiguous"),
        ("log.every=0", "longer than 0"),
        ("train.steps=null", "set exactly one of steps, epochs and scaled_epochs"),
        ("train.steps.x=1", "train.steps is a single value"),
        ("task.augment.5.type=flip", "is a list of 2"),
        ("task.augment[1].probabilty=1", "not a setting of flip. Did you mean probability?"),
        (
            "task.backbone.depth=51",
            "must be 10, 18, 26, 34, 50, 101, 152, 200, 270, 350 or 420, not 51",
        ),
        ("task.class_weights=heavy", "must be 'balanced' or a group"),
        ("task.class_weights={a: -1}", "task.class_weights.a must be greater than or equal to 0"),
        ("task.image.size=[1]", "task.image.size.1 is missing"),
        ("task.image.size=-1", "must be greater than 0"),
        ("task.classes=[a, b, a]", "lists 'a' 2 times"),
        ("optimizer.decay_scales=[{pattern: '*norm', scale: 0}]", "not a regular expression"),
        ("optimizer={momentum: 0.5}", "optimizer.type: is missing. Choose from: sgd, adam, adamw"),
        ("optimizer=3", "optimizer must be a group of settings, not 3"),
        ("optimizer.type=nowhere.at_all:X", "cannot import nowhere.at_all"),
        ("optimizer.type=outside:Nothing", "the module outside has no Nothing"),
        ("optimizer.type=outside:StockNet", "must be a subclass of"),
        ("optimizer.type=os:getcwd", "must be a subclass of"),
        ("optimizer.type=seedbed.optim:OptimizerConfig", "must define build"),
        ("data.train={type: image_folder, path: 's3://bucket/x'}", "local file or folder"),
        ("eval.sets.train.every=3", "eval_train"),
        ("version=2", "a newer Seedbed"),
    ],
)
def test_one_mistake_gives_one_line(load, override, message):
    (line,) = mistakes(load, FILE, override)
    assert message in line


@pytest.mark.parametrize("text", ["", "just words", "- a\n- b"])
def test_a_file_that_is_no_mapping(load, text):
    assert "is not a Seedbed config" in mistakes(load, text)[0]


def test_exponents_are_numbers_in_files_and_overrides(load):
    assert load().schedule.learning_rate == 0.0003
    experiment = load(FILE, "schedule.learning_rate=2e-5", "train.steps=1e3")
    assert (experiment.schedule.learning_rate, experiment.train.steps) == (0.00002, 1000)
    (word,) = mistakes(load, FILE, "schedule.learning_rate=fast")
    assert word.endswith("schedule.learning_rate must be a number, not 'fast'.")


def test_an_override_starts_from_the_default_of_a_section_that_the_file_omits(load):
    backbone = load(FILE, "task.backbone.width=8").task.backbone
    assert (backbone.width, backbone.depth) == (8, 18)


def test_alternatives_replace_each_other(load):
    assert load(FILE, "train.epochs=2").train.steps is None
    assert load(FILE, "train.epochs=2", "train.steps=7").train.to_tree()["epochs"] is None
    assert load().train.replace(epochs=3).steps is None


def test_a_new_type_keeps_shared_settings_and_reports_the_rest(load, caplog):
    experiment = load(
        FILE, "optimizer.beta1=0.5", "optimizer.type=adamw", "schedule.type=inverse_sqrt"
    )
    assert (experiment.optimizer.beta1, experiment.optimizer.decay_mode) == (0.5, "decoupled")
    assert experiment.schedule.learning_rate == 0.0003
    assert "optimizer.momentum is dropped" in caplog.text
    assert load_config("resnet50_imagenet", ["optimizer.type=adamw"]).optimizer.weight_decay == 1e-4


def test_paths_stay_text_and_become_absolute(load, tmp_path):
    experiment = load(FILE, "data.train.type=image_folder", "data.train.path=my: photos #2")
    assert experiment.data.train.path == str(tmp_path / "my: photos #2")


def test_outside_types_survive_a_round_trip(load):
    experiment = load(FILE, "task.backbone.type=outside:StockNet", "task.backbone.width=3")
    assert "type: outside:StockNet" in experiment.to_yaml()
    assert load(experiment.to_yaml()) == experiment
    assert Experiment.model_validate(experiment.to_tree()) == experiment


def test_settings_without_effect_are_named(load):
    experiment = load(FILE, "optimizer.momentum=0", "optimizer.nesterov=true")
    assert list(inert_settings(experiment)) == ["optimizer.nesterov has no effect: momentum is 0."]
    assert not list(inert_settings(load()))


@pytest.mark.parametrize(
    ("kind", "name", "value"), [("vit", "levels", [3, 5]), ("efficientnet", "idle_top", "true")]
)
def test_a_backbone_setting_for_detectors_is_named_in_a_classifier(kind, name, value):
    backbone = f"task.backbone={{type: {kind}, {name}: {value}}}"
    assert list(inert_settings(load_config("digits", [backbone]))) == [
        f"task.backbone.{name} has no effect: only a detector uses it."
    ]
    assert not list(inert_settings(load_config("digits", [f"task.backbone={{type: {kind}}}"])))
    assert not list(inert_settings(load_config("quick_retinanet", [backbone])))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("digts", "Did you mean digits?"),
        ("outside:not_an_experiment", "returns a seedbed.Experiment"),
        (".", "is a folder"),
    ],
)
def test_configs_that_cannot_be_found(config, message):
    with pytest.raises(ConfigError, match=message):
        load_config(config)
