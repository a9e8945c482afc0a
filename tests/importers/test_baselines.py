"""What the keys of Uncertainty Baselines' configs become."""

import contextlib
import json

import numpy as np
import pytest
from baselines_configs import (
    BATCH_ENSEMBLE,
    HETEROSCEDASTIC,
    METHODS,
    PROTOCOL,
    SNGP,
    written,
)
from parity.converted_runs import assert_as_upstream
from parity.packed_checkpoints import unpack
from support import TESTS, blueprint_of, reference, run_cli

import seedbed
from seedbed.config.inspection import inert_settings
from seedbed.data.scaling import ScaleAndCrop
from seedbed.data.transforms import ImageFormat
from seedbed.errors import ConfigError, InputError, UnsupportedError
from seedbed.resolve.experiment import load_config

CHECKPOINTS = TESTS / "parity/reference/npz_checkpoints"


@pytest.fixture
def imported(tmp_path):
    """Imports the tiny config with more lines."""
    return lambda *lines, **options: seedbed.import_config(written(tmp_path, *lines), **options)


def statuses(report):
    return {finding.key: finding.status for finding in report.findings}


@pytest.mark.parametrize("method", METHODS)
def test_the_keys_tell_the_method_and_its_model_builds(method, imported, tmp_path):
    report = imported(*METHODS[method])
    task = report.experiment.task
    assert (report.dialect, report.base) == ("uncertainty_baselines", method)
    assert bool(task.heteroscedastic) == method.startswith("het")
    assert bool(task.gaussian_process) == method.endswith("gp")
    assert bool(task.batch_ensemble) == method.startswith("b")
    assert blueprint_of(report.experiment).param_shapes["head/kernel"].shape[-1] == 3
    assert not list(inert_settings(report.experiment))
    (tmp_path / "short.yaml").write_text(report.to_yaml())
    assert load_config(tmp_path / "short.yaml") == report.experiment


def test_base_names_a_method_whose_keys_are_left_at_their_defaults(imported):
    process = imported(base="sngp").experiment.task.gaussian_process
    assert (process.momentum, process.mean_field_factor) == (0.999, 0)
    with pytest.raises(InputError, match="Did you mean sngp"):
        imported(base="snpg")
    with pytest.raises(UnsupportedError, match=r"py:27: gp_layer\.ridge_penalty"):
        _ = imported(SNGP, base="deterministic").experiment


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("c.model = section(num_layers=50, width_factor=2)", "BiT"),
        ("c.model_init = 'checkpoints/vmoe_l32'", "V-MoE"),
        ("c.mimo = section(batch_repetitions=2)", "MIMO"),
        (f"{BATCH_ENSEMBLE}; c.prior_std = 0.1", "rank-1"),
        (f"{BATCH_ENSEMBLE}; {HETEROSCEDASTIC}", "Plex"),
        ("c.model_init = ['first.npz', 'second.npz']", "deep ensemble.*--with"),
        ("c.acquisition_method = 'margin'", "active learning"),
        ("c.model = section(variant='B/16')", "not a ViT config"),
    ],
)
def test_other_methods_are_refused_by_name(line, name, imported):
    with pytest.raises(UnsupportedError, match=name):
        _ = imported(line).experiment


PRETRAINING = (
    "c.update(dataset='imagenet21k', train_split='full[102400:]', val_split='full[:102400]')",
    "c.update(num_classes=21_843, batch_size=1024, total_steps=None, num_epochs=90)",
    "c.pp_train = 'decode_jpeg_and_inception_crop(224)|flip_lr|value_range(-1, 1)'",
    "c.pp_train += '|onehot(21843, on=0.9999, off=0.0001)'",
    "c.pp_eval = 'decode|resize_small(256)|central_crop(224)|value_range(-1, 1)|onehot(21843)'",
    "c.model.update(hidden_size=768, representation_size=768, patches={'size': [16, 16]})",
    "c.model.transformer.update(num_layers=12, num_heads=12, mlp_dim=3072, dropout_rate=0.1)",
    "c.update(loss='sigmoid_xent', optim_name='Adam', optim={'weight_decay': 0.03})",
    "c.lr = section(base=1e-3, warmup_steps=10_000, decay_type='linear', linear_end=1e-5)",
)


@pytest.mark.parametrize(
    ("recipe", "line"),
    [
        ("vit_b16_imagenet21k", "c.init_head_bias = -10"),
        ("vit_b16_imagenet21k_heteroscedastic", "c.model.update(num_factors=50, temperature=0.4)"),
    ],
)
def test_the_pretraining_configs_are_the_recipes(recipe, line, imported):
    ours, theirs = load_config(recipe), imported(*PRETRAINING, line).experiment
    assert theirs.replace(imported=None, eval=ours.eval, checkpoint=ours.checkpoint) == ours


@pytest.mark.parametrize("lines", [*METHODS.values(), PROTOCOL], ids=[*METHODS, "protocol"])
def test_each_mapped_number_and_switch_changes_the_experiment(lines, tmp_path):
    tuning = (
        "c.update(model_init='a.npz', seed=1, batch_size_eval=2, grad_accum_steps=2)",
        "c.update(log_training_steps=1, log_eval_steps=1, checkpoint_steps=1, init_head_bias=-1.)",
        "c.update(keep_checkpoint_steps=2, grad_clip_norm=1., weight_decay=.1, reint_head=True)",
        "c.update(optim_name='Adam', optim=dict(beta1=.4, beta2=.4, eps=.1, weight_decay=.1))",
        "c.lr.update(warmup_steps=1, decay_type='linear', linear_end=1e-3)",
    )
    file = written(tmp_path, *tuning, *lines)
    report, tried = seedbed.import_config(file), 0
    for finding in report.findings:
        value = finding.value
        if finding.status == "mapped" and isinstance(value, int | float):
            other = not value if isinstance(value, bool) else 2 * abs(value) or 0.5
            with contextlib.suppress(ConfigError, UnsupportedError):
                changed = seedbed.import_config(file, f"config.{finding.key}={other}").experiment
                assert changed != report.experiment, finding.key
                tried += 1
    assert tried > 20


def test_a_json_dump_gives_the_same_experiment(imported, tmp_path):
    report, tree = imported(HETEROSCEDASTIC, *PROTOCOL), {}
    for finding in report.findings:
        *sections, name = finding.key.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = finding.value
    (dump := tmp_path / "dump.json").write_text(json.dumps(tree, indent="\t"), "utf-8-sig")
    assert seedbed.import_config(dump).experiment == report.experiment
    dump.write_text('{"pp_train": "decode",\n"lr": }')
    with pytest.raises(ConfigError, match=r"dump\.json:2: is not valid JSON"):
        seedbed.import_config(dump)


def test_overrides_may_use_upstreams_keys(tmp_path):
    overrides = ("config.lr.base=1e-3", "model.patches.size=(2, 2)", "optim={nesterov: true}")
    found = seedbed.import_config(written(tmp_path), *overrides, "train.steps=9").experiment
    assert (found.schedule.learning_rate, found.task.backbone.patch) == (0.001, 2)
    assert (found.optimizer.nesterov, found.train.steps) == (True, 9)
    with pytest.raises(ConfigError, match=r"Did you mean lr\.base"):
        _ = seedbed.import_config(written(tmp_path), "lr.bases=1").experiment


def test_the_two_decays_stay_apart(imported):
    lines = ("c.optim = section(weight_decay=0.01, beta=0.8)", "c.weight_decay = 0.1")
    optimizer = imported(*lines).experiment.optimizer
    assert (optimizer.momentum, optimizer.weight_decay, optimizer.decay_mode) == (
        0.8,
        0.01,
        "coupled",
    )
    assert optimizer.decay_after_update.rates(["head/kernel", "head/bias"]) == {"head/kernel": 0.1}
    assert (
        statuses(imported("c.weight_decay = [('Transformer/', 1.)]"))["weight_decay"]
        == "unsupported"
    )


def test_what_upstream_ignores_is_applied_unless_as_upstream(imported):
    lines = (SNGP, "c.gp_layer.covmat_momentum = 0.9")
    assert statuses(imported(*lines))["gp_layer.ridge_penalty"] == "changed"
    assert imported(*lines).experiment.task.gaussian_process.ridge == 2
    assert imported(*lines, as_upstream=True).experiment.task.gaussian_process.ridge == 1
    noise = imported(HETEROSCEDASTIC, as_upstream=True).experiment.task.heteroscedastic
    assert noise.diagonal_noise == "shared"


def test_the_fast_weights_get_their_own_rate(imported):
    experiment = imported(BATCH_ENSEMBLE, "c.fast_weight_lr_multiplier = 2.").experiment
    [rule] = experiment.optimizer.rate_scales
    plain = blueprint_of(imported().experiment).param_shapes
    paths = blueprint_of(experiment).param_shapes
    assert {x for x in paths if rule.matches(x)} == paths.keys() - plain.keys() != set()
    assert (rule.scale, experiment.task.batch_ensemble.deviation) == (2, 0.25)


def test_the_further_evaluations_become_settings(imported):
    evaluation = imported(*PROTOCOL).experiment.eval
    assert list(evaluation.sets) == ["validation", "test"]
    assert (evaluation.ood["dtd"].name, evaluation.ood["dtd"].split) == ("dtd", "test")
    assert evaluation.ood_measures == ("msp", "max_logit", "relative_mahalanobis")
    few_shot = evaluation.few_shot
    assert (few_shot.shots, few_shot.l2, few_shot.choose_l2_on) == ((1, 2), (1, 2), "other_sets")
    assert (few_shot.sets["a"].ood.name, few_shot.sets["b"].train.split) == ("mnist", "train[:9]")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("c.pp_train += '|randaug(2, 10)'", "pp_train: Seedbed has no randaug"),
        ("c.pp_eval = 'decode|resize(16)|value_range(-1, 1)'", "size and range of pp_train"),
        ("c.pp_eval = 'decode|resize(8)|value_range(0, 1)'", "size and range of pp_train"),
        ("c.pp_eval = 'decode|central_crop(8)'", "cannot translate central_crop"),
        ("c.pp_eval = 'decode|value_range(-1, 1)'", "gives the images no size"),
        ("c.pp_train = c.pp_train.replace('(3,', '(3, on=0.5,')", "not a label smoothing"),
        ("c.model.num_factors = 2", "multiclass: Seedbed's head has a softmax"),
        ("c.optim_name = 'LAMB'", "no 'LAMB'"),
        ("c.subpopl_cifar_data_file = 'clients.db'", "subpopulation"),
    ],
)
def test_what_seedbed_lacks_is_unsupported(line, message, imported):
    with pytest.raises(UnsupportedError, match=message):
        _ = imported(line).experiment


def test_value_range_gives_upstreams_numbers(imported):
    text = "'decode|resize(8)|value_range(-2, 3, in_min=[0, 10, 20], in_max=200)'"
    image = imported(f"c.pp_train = c.pp_eval = {text}").experiment.task.image
    found = image.normalise(np.array([[0, 10, 20], [200, 200, 200]]))
    np.testing.assert_allclose(found, [[-2] * 3, [3] * 3], atol=1e-5)


def test_resize_small_and_central_crop_give_tensorflows_pixels():
    rng = np.random.default_rng(0)
    for case in reference("tensorflow_area_resize")["cases"]:
        image = rng.integers(0, 256, (*case["shape"], 3)).astype(np.uint8)
        found = ScaleAndCrop(fraction=6 / 8)(image, ImageFormat(size=6), None)
        np.testing.assert_allclose(found[..., 0], case["crop"], atol=0.01)


def test_a_random_crop_takes_every_position(imported):
    lines = ("c.pp_train = 'decode|resize(10)|random_crop(8)|value_range(-1, 1)'",)
    task = imported(*lines, "c.dataset = ''").experiment.task
    image, rng = np.arange(300.0).reshape(10, 10, 3), np.random.default_rng(0)
    corners = {task.augment[0](image, task.image, rng)[0, 0, 0] for _ in range(99)}
    assert corners == set(image[:3, :3, 0].ravel())


def test_a_blank_data_set_is_supplied_by_the_data_flag(tmp_path, colours):
    blanks = "c.update(dataset='', train_split='', val_split='', num_classes=None, model_init='')"
    file = written(tmp_path, blanks)
    result = run_cli("train", file, "--out", tmp_path / "none")
    assert result.returncode == 2
    assert "--data" in result.stderr.splitlines()[-1]
    run = seedbed.train(file, data=colours, out=tmp_path / "run")
    assert (run.step, run.config.task.classes) == (4, ("blue", "green", "red"))


def test_other_blanks_get_the_values_of_upstreams_sweeps(imported):
    report = imported("c.update(pp_train='', pp_eval='', total_steps=None)")
    assert (report.experiment.train.steps, report.experiment.task.image.size) == (
        10_000,
        (384, 384),
    )
    assert {statuses(report)[key] for key in ("pp_train", "pp_eval", "total_steps")} == {"changed"}


OF_THE_CHECKPOINT = (
    "c.pp_train = c.pp_eval = 'decode|resize([4, 6])|value_range(-1, 1)'",
    "c.update(dataset='', batch_size=2, total_steps=10, optim_name='Adam')",
    "c.model.update(representation_size=5, patches={'size': [2, 2]})",
    "c.lr = section(base=0.03, decay_type='linear', linear_end=0.03)",
)


def test_a_checkpoint_converts_with_its_config_and_goes_on_as_upstream(tmp_path):
    case = unpack(CHECKPOINTS / "baselines_adam.json.xz", tmp_path / "model")
    file = written(tmp_path, *OF_THE_CHECKPOINT, "c.model_init = 'since/deleted.npz'")
    result = run_cli("convert", file, tmp_path / "model/checkpoint.npz", "--out", tmp_path / "run")
    assert result.returncode == 0, result.stderr
    assert_as_upstream(seedbed.load(tmp_path / "run"), case)


def test_only_eval_leaves_the_weights_as_they_are(tmp_path, colours):
    unpack(CHECKPOINTS / "baselines_adam.json.xz", tmp_path)
    lines = (*OF_THE_CHECKPOINT, "c.only_eval = True", "c.weight_decay = 0.1")
    file, checkpoint = written(tmp_path, *lines), tmp_path / "checkpoint.npz"
    scored = seedbed.train(file, f"model_init={checkpoint}", data=colours, out=tmp_path / "run")
    converted = seedbed.convert(
        file, checkpoint, "only_eval=False", data=colours, out=tmp_path / "c"
    )
    assert scored.step == 1
    assert scored.predict(colours / "test") == converted.predict(colours / "test")
