"""Real configs, from ../shared."""

import contextlib
import csv
import re
import runpy

import pytest
from baselines_configs import written
from hypothesis import given
from hypothesis import strategies as st
from support import DOCS, reference

import seedbed
from seedbed.errors import ConfigError, InputError, SeedbedError, UnsupportedError
from seedbed.nn import Blueprint
from seedbed.nn.initializers import Constant
from seedbed.pretrained.models.axlearn_resnet import upstream_path
from seedbed.resolve.experiment import load_config


@pytest.fixture(scope="module")
def samples(shared):
    with (shared / "configs" / "index.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return [row | {"file": shared / "configs" / row["file"]} for row in rows]


def test_every_classifier_imports_and_its_short_form_loses_nothing(samples, tmp_path):
    ours = [
        x
        for x in samples
        if x["expect"] == "runs" and re.match("(CSP)?Darknet|ResNet(-RS)?$|ViT", x["model"])
    ]
    assert len(ours) == 52
    for row in ours:
        report = seedbed.import_config(row["file"])
        assert report.base == (row["base"] or None)
        (tmp_path / "short.yaml").write_text(report.to_yaml())
        assert load_config(tmp_path / "short.yaml") == report.experiment, row["file"]


def test_every_detector_imports_and_its_short_form_loses_nothing(samples, tmp_path):
    ours = [
        x for x in samples if x["expect"] == "runs" and re.match("Retina|Mask R|YOLO", x["model"])
    ]
    assert len(ours) == 15
    for row in ours:
        report = seedbed.import_config(row["file"], base=row["base"])
        (tmp_path / "short.yaml").write_text(report.to_yaml())
        assert load_config(tmp_path / "short.yaml") == report.experiment, row["file"]
        with contextlib.suppress(InputError):  # A file that does not tell its base says so.
            assert seedbed.import_config(row["file"]).base == row["base"]


def test_other_models_are_refused_by_name(samples):
    for row in (x for x in samples if x["expect"] == "refused"):
        with pytest.raises(UnsupportedError) as caught:
            seedbed.show(row["file"], base=row["base"] or None)
        message = str(caught.value).replace(str(row["file"]), "").lower()
        assert re.split(r"[ (]|v3", row["model"].lower())[0] in message, row["model"]


def test_programs_are_refused_and_not_run(seeds):
    for number, message in {
        2: "Python source.*match it: retinanet_resnetfpn_coco, retinanet_sp.*maskrcnn.*yolo.*dcn",
        4: "Python source.*match it: vit_b16_imagenet21k, vit_b16_imagenet21k_het",
    }.items():
        with pytest.raises(UnsupportedError, match=message):
            seedbed.import_config(seeds[number])


def test_axlearns_lists_of_initialisers_and_decay_agree(samples):
    oracles = [row["file"] for row in samples if row["expect"] == "oracle"]
    for config in sorted({x.with_name(re.sub("_[a-z]+.txt", ".txt", x.name)) for x in oracles}):
        experiment = seedbed.import_config(config).experiment
        blueprint, found = (
            Blueprint(experiment.task.build().build_model),
            {"init": {}, "regularizer": {}},
        )
        rates = experiment.optimizer.decay(blueprint.param_shapes).rates
        for path, x in (blueprint.param_shapes | blueprint.buffer_shapes).items():
            name, init = (
                upstream_path(path),
                blueprint._initializers[path],
            )
            found["regularizer"][name] = rates.get(path, 0) / experiment.optimizer.weight_decay
            found["init"][name] = (
                f"constant({float(init.value)})"
                if isinstance(init, Constant)
                else f"{init.distribution}(0, {init.scale} / fan_{init.fan}), shape={list(x.shape)}"
            )
        for kind, parsed in (("regularizer", float), ("init", _without_axes)):
            if (oracle := config.with_name(f"{config.stem}_{kind}.txt")) in oracles:
                lines = re.findall(r"^([\w/]+): (.*)$", oracle.read_text(), re.MULTILINE)
                assert found[kind] == {name: parsed(text) for name, text in lines}, oracle


def _without_axes(text):
    return re.sub(r"shape=\((.*)\)", r"shape=[\1]", text.partition(", axes")[0])


def test_the_seeds_have_upstreams_sizes_and_rates_and_agree_with_the_recipes(seeds):
    axlearn, garden = (
        reference("axlearn_lr_schedule")["seed"],
        reference("garden_schedules")["schedules"]["seed001_darknet53"],
    )
    for seed, recipe, size, steps, rates in (
        (seeds[0], "resnet50_imagenet", 25_557_032, axlearn["steps"], axlearn["lr"]),
        (seeds[1], "darknet53_imagenet", 41_610_953, garden["steps"], garden["values"]),
    ):
        experiment, ours = seedbed.import_config(seed).experiment, load_config(recipe)
        shapes = Blueprint(experiment.task.build().build_model).param_shapes
        assert sum(x.size for x in shapes.values()) == size
        found = [experiment.schedule.rate(step, experiment.clock()) for step in steps]
        assert found == pytest.approx(rates, rel=1e-5, abs=1e-7)
        assert experiment.optimizer == ours.optimizer
        assert experiment.task == ours.task.replace(backbone=experiment.task.backbone)


def test_a_later_axlearns_file_builds_the_seeds_network(seeds, shared):
    files = seeds[0], shared / "configs/axlearn/2026-07/ResNet-50.txt"
    old, new = (seedbed.import_config(file).experiment.task for file in files)
    assert old == new


@pytest.mark.parametrize(
    ("number", "key"), [(0, "max_step"), (1, "train_steps"), (3, "ReformerLM.d_model")]
)
def test_a_misspelt_key_of_a_seed_is_placed_and_put_right(number, key, seeds, tmp_path):
    lines = seeds[number].read_text().split("\n")
    line = next(n for n, text in enumerate(lines) if re.match(rf"\s*{key}\b", text))
    lines[line] = lines[line].replace(key, f"{key}z", 1)
    (tmp_path / "old.txt").write_text("\n".join(lines))
    with pytest.raises(ConfigError, match=rf"old.txt:{line + 1}: \S*{key}z.* mean \S*{key}\?"):
        seedbed.show(tmp_path / "old.txt")


def test_the_inert_keys_are_a_committed_list(seeds, tmp_path):
    # The page's last file is in upstream's repository, so this one stands in with the same keys.
    baselines = written(
        tmp_path,
        "c.ood_datasets, c.ood_split, c.ood_methods = ['dtd'], 'test', ['msp']",
        "c.ood_num_classes = [47]",
        "c.pp_eval_ood = [c.pp_eval]",
        "c.eval_on_cifar_10h, c.pp_eval_cifar_10h = True, c.pp_eval",
        "c.checkpoint_timeout = 5",
        "c.prefetch_to_device = 1",
        "c.trial = 3",
        "c.model.multiclass = True",
        "c.model.num_factors, c.model.param_efficient = 0, True",
        "c.optim = section()",
    )
    page = runpy.run_path(str(DOCS / "make_inert_keys.py"))["page"]
    found = page([*seeds[:2], seeds[3], baselines])
    assert found == (DOCS / "inert-keys.md").read_text(), "run docs/make_inert_keys.py"


@pytest.mark.parametrize(
    ("pattern", "spared"),
    [
        ("classifier/.*", "head/"),
        (".*downsample.*weight", "shortcut/conv"),
        (".*[tr]/weight", "head/kernel"),
    ],
)
def test_a_pattern_over_axlearns_names_selects_the_same_tensors(seeds, pattern, spared):
    key = "learner.optimizer.weight_decay_per_param_scale.scale_by_path[0][0]"
    experiment = seedbed.import_config(seeds[0], f"{key}={pattern}").experiment
    paths = Blueprint(experiment.task.build().build_model).param_shapes
    assert paths.keys() - experiment.optimizer.decay(paths).rates.keys() == {
        x for x in paths if spared in x
    }


def test_an_axlearn_file_as_people_save_and_mistype_it(seeds, tmp_path):
    text, file = seeds[0].read_text(), tmp_path / "golden"
    file.write_bytes(("\ufeff# mine\r\n\r\n" + text.replace("\n", "  # why\r\n")).encode())
    assert seedbed.import_config(file).experiment == seedbed.import_config(seeds[0]).experiment
    file.write_text(text.replace("optimizer.momentum", "optimizer.momentun"))
    line = text[: text.index("optimizer.momentum")].count("\n") + 1
    with pytest.raises(
        ConfigError, match=f"golden:{line}: .*Did you mean learner.optimizer.momentum"
    ):
        seedbed.show(file)


@given(st.data())
def test_any_axlearn_value_is_imported_or_explained(shared, data):
    file = shared / "configs/axlearn/2026-07/ResNet-Test.txt"
    key = data.draw(st.sampled_from(re.findall(r"^(.*?): ", file.read_text(), re.MULTILINE)))
    value = data.draw(
        st.sampled_from(["None", "-1", "0", "0.5", "1e999", "True", "'x'", "(", "[1]"])
    )
    with contextlib.suppress(SeedbedError):
        assert seedbed.import_config(file, f"{key}={value}").experiment.train.steps > 0
