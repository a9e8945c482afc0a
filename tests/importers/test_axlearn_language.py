"""AXLearn's language-model configs. tests/parity/test_axlearn.py compares their numbers."""

import contextlib
import csv
import re

import numpy as np
import pytest
from axlearn_runs import axlearn_runs
from compiling import needs_gpu_compiler
from hypothesis import given
from hypothesis import strategies as st
from support import blueprint_of, reference

import seedbed
from seedbed.errors import ConfigError, SeedbedError, UnsupportedError
from seedbed.resolve.experiment import load_config

LAYER = "model.decoder.transformer.layer"
ATTENTION = f"{LAYER}.self_attention.attention"


@pytest.fixture(scope="module")
def golden(shared):
    return shared / "configs/upstream/axlearn"


@pytest.fixture(scope="module")
def runs(made_once):
    return axlearn_runs(made_once)


def parameter_count(experiment):
    """Builds one block in place of all, since the blocks are alike."""
    model = experiment.task.model
    task = experiment.task.replace(model=model.replace(depth=1))
    shapes = blueprint_of(experiment.replace(task=task)).param_shapes
    return sum(x.size * (model.depth if "block" in path else 1) for path, x in shapes.items())


def statuses(report):
    return {finding.key: finding.status for finding in report.findings}


def test_every_language_file_has_axlearns_parameter_count(golden, tmp_path):
    with (golden.parent / "index.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["group"] == "language"]
    files = [golden.parent / row["file"] for row in rows if row["file"].startswith("axlearn/")]
    assert len(files) == 27
    for file in files:
        report = seedbed.import_config(file)
        expected = reference("axlearn_models")["parameters"][file.stem]
        assert parameter_count(report.experiment) == expected, file.name
        (tmp_path / "short.yaml").write_text(report.to_yaml())
        assert load_config(tmp_path / "short.yaml") == report.experiment, file.name


def test_the_mesh_is_read_and_rules_for_hardware_are_inert(golden):
    report = seedbed.import_config(golden / "fuji-7B-v2.txt")
    assert {x for key, x in statuses(report).items() if key.startswith("mesh_rules")} == {"inert"}
    mesh = report.experiment.mesh
    assert (mesh.fully_sharded, mesh.model, report.experiment.train.remat) == (True, 1, True)
    assert seedbed.import_config(golden / "gspmd-16B-2x16x8.txt").experiment.mesh.model == 8


def test_fp8_is_reported_and_not_passed_over(golden):
    modifier = "mesh_rules[7][1].config_modifiers[1].klass"
    override = f"{modifier}=axlearn.common.trainer_config_modifier.FP8ConfigModifier"
    assert (
        statuses(seedbed.import_config(golden / "fuji-7B-v2.txt", override))[modifier] == "changed"
    )


def test_a_mixture_keeps_its_weights(golden):
    parts = seedbed.import_config(golden / "gala-7B-sp-rp.txt").experiment.data.train.parts
    assert (parts[0].source.name, parts[0].weight) == ("rpg/common_crawl:1.0.0", 0.726)
    assert sum(part.weight for part in parts) == pytest.approx(1)


def test_weights_start_with_axlearns_spread(runs):
    """AXLearn's *_init.txt files give 1 / fan_in, where an untied head's is the vocabulary."""
    sizes = ("model.decoder.dim=64", "model.decoder.vocab_size=1024")
    experiment = seedbed.import_config(runs / "fuji_v3/config.txt", *sizes).experiment
    for path, x in blueprint_of(experiment).initial(0)[0].items():
        fan = {"embedding/tokens": 64, "head/kernel": 1024}.get(path, len(x))
        assert np.std(x) == pytest.approx(0 if x.ndim == 1 else fan**-0.5, rel=0.1), path


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            f"{LAYER}.feed_forward.klass=axlearn.common.mixture_of_experts.TransformerFeedForwardMoE",
            "a mixture of experts",
        ),
        ("model.klass=axlearn.common.encoder_decoder.EncoderDecoderModel", "an encoder-decoder"),
        (f"{ATTENTION}.atten_logit_cap=50", "cap on the attention's logits"),
        (f"{ATTENTION}.causal=False", "need causal attention"),
        (f"{ATTENTION}.input_linear.rotary_value=True", "rotation of the values"),
        (f"{ATTENTION}.query_scale.norm.klass=axlearn.common.layers.RMSNorm", "key_scale.norm"),
        (f"{LAYER}.feed_forward.structure=postnorm", "no 'postnorm' here"),
        (f"{LAYER}.feed_forward.norm.eps=0.1", "one value for all layers"),
        ("learner.optimizer.args[1].fn=axlearn.common.optimizers.lion_optimizer", "lion_optimizer"),
    ],
)
def test_what_seedbed_lacks_is_refused_by_name(runs, override, message):
    with pytest.raises(UnsupportedError, match=message):
        seedbed.show(runs / "fuji_v2/config.txt", override)


def test_a_config_of_2024_has_its_own_keys_and_counts_from_zero(runs, tmp_path):
    newer = ("kv_cache", "ignore_undefined_loss", "model.metrics", "causal:")
    lines = (runs / "fuji_v2/config.txt").read_text().splitlines()
    lines = [line for line in lines if not any(key in line for key in newer)]
    lines += [
        f"{ATTENTION}.input_linear.input_linear.cache_dtype: 'jax.numpy.bfloat16'",
        "model.decoder.attention_mask.klass: 'attention.CausalAttentionLogitBiasLayer'",
        "model.z_loss_scale: 0.001",
    ]
    (tmp_path / "old.txt").write_text("\n".join(lines))
    old, new = (
        seedbed.import_config(file).experiment
        for file in (tmp_path / "old.txt", runs / "fuji_v2/config.txt")
    )
    assert old.task == new.task.replace(z_loss=0.001)
    assert old.schedule == new.schedule.replace(first_step=0) != new.schedule


def test_a_rate_of_zero_is_placed(runs):
    with pytest.raises(ConfigError, match=r"learning_rate must be greater than 0"):
        seedbed.show(runs / "fuji_v2/config.txt", "learner.optimizer.args[1].learning_rate=0")


@given(st.data())
def test_any_value_is_imported_or_explained(runs, data):
    file = runs / data.draw(st.sampled_from(["honeycrisp", "gala_sigmoid", "gspmd"])) / "config.txt"
    keys = re.findall(r"^(.*?): ", file.read_text(), re.MULTILINE)
    key = data.draw(st.sampled_from([key for key in keys if "partition" not in key]))
    value = data.draw(st.sampled_from(["None", "-1", "0", "0.5", "1e999", "True", "'x'", "[1]"]))
    with contextlib.suppress(SeedbedError):
        assert seedbed.import_config(file, f"{key}={value}").experiment.train.steps > 0


@pytest.mark.slow
@needs_gpu_compiler
def test_fuji_7b_fits_64_h100s(golden):
    report = seedbed.check(golden / "fuji-7B-v2.txt", on="h100:64")
    assert report.parameters == reference("axlearn_models")["parameters"]["fuji-7B-v2"]
    assert report.plan.fit is not None
    assert report.memory_bytes["weights"] == pytest.approx(4 * report.parameters / 64, rel=0.01)
