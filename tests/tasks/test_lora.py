"""Low-rank adapters: against PEFT, and through training, resuming and export."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from parity.named_weights import named_weights
from published_decoders import STORED, publish
from sequences import mode_for
from support import visible_devices

import seedbed
from seedbed.config.pattern import unused_rules
from seedbed.errors import ConfigError
from seedbed.experiment.folder import RunFolder
from seedbed.nn import Blueprint
from seedbed.nn.adapters import merged, without_adapters
from seedbed.pretrained.models.transformers_llama import TransformersLlama
from seedbed.resolve.experiment import load_config
from seedbed.tasks.sequence import SequenceConfig


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    publish(folder / "base", "llama3")
    (folder / "data").mkdir()
    np.save(folder / "data" / "train.npy", (np.arange(8)[:, None] + np.arange(24)) % 11)
    np.save(folder / "data" / "val.npy", np.arange(20) % 11)
    return folder


def train(folder, out, *overrides, weights="base", **options):
    settings = ("task.lora={rank: 2}", "task.tokens.length=24", "train.steps=8")
    settings += ("train.batch_size=4", "schedule={type: constant, learning_rate: 0.02}")
    settings += ("eval.every=null", "checkpoint.every=4", "log.tensorboard=false")
    start = f"init.weights={folder / weights}"
    options |= {"data": folder / "data", "out": folder / out}
    return seedbed.train("quick_reformer", start, *settings, *overrides, **options)


@pytest.fixture(scope="module")
def tuned(folder):
    return train(folder, "tuned")


def own_path(peft_name):
    layer, _, part = peft_name.removeprefix("base_model.model.").partition(".lora_")
    (kernel,) = TransformersLlama().convert({f"{layer}.weight": np.zeros((1, 1))})
    return kernel.replace("kernel", f"adapter/{'down' if part[0] == 'A' else 'up'}_kernel")


def test_the_loss_the_gradients_and_the_merged_kernel_are_pefts(folder):
    base, expected = seedbed.load(folder / "base"), STORED["lora"]
    task = base.config.task.replace(lora={"rank": 2, "alpha": 3})
    blueprint = Blueprint(task.build().build_model)
    adapters = {own_path(key): named_weights(key, x).T for key, x in expected["shapes"].items()}
    assert blueprint.trainable(blueprint.param_shapes).keys() == adapters.keys()
    frozen, buffers = base.predictor.weights.params, blueprint.initial(0)[1]
    inputs = np.array([STORED["inputs"]])

    def loss(adapters):
        logits = blueprint.assemble(frozen | adapters, buffers).logits_after(inputs, mode_for(1))
        return -jax.nn.log_softmax(logits[0])[jnp.arange(9), inputs[0, 1:]].mean()

    value, gradients = jax.jit(jax.value_and_grad(loss))(adapters)
    assert value == pytest.approx(expected["loss"], rel=1e-5)
    norms = {key: np.linalg.norm(gradients[own_path(key)]) for key in expected["shapes"]}
    assert norms == pytest.approx(expected["gradient_norms"], rel=1e-3)
    kernel = merged(frozen | adapters | buffers)["blocks/block1/attention/heads/key/kernel"]
    assert_allclose(kernel[:, 0], expected["merged_key_row"], atol=1e-5)


def test_only_adapters_learn_and_have_optimizer_state(folder, tuned):
    base = seedbed.load(folder / "base")
    for path, array in base.predictor.weights.params.items():
        assert_array_equal(tuned.predictor.weights.params[path], array)
    arrays = RunFolder(tuned.path).read_checkpoint("last").arrays
    slots = [name for name, x in arrays.items() if name.startswith("optimizer/") and x.shape]
    assert slots
    assert all("/adapter/" in name for name in slots)
    before, after = (run.evaluate(folder / "data")[0]["loss"] for run in (base, tuned))
    assert after < 0.8 * before


def test_resuming_is_exact(folder, tuned):
    train(folder, "resumed", "train.steps=4")
    resumed = train(folder, "resumed", accept_changes=True)
    jax.tree.map(assert_array_equal, resumed.predictor.weights, tuned.predictor.weights)


@pytest.mark.slow
def test_sharded_and_rematerialised_training_learns_the_same(folder, tuned):
    with visible_devices(4):
        sharded = ("mesh={model: 2, fully_sharded: true}", "train.remat=true")
        found = train(folder, "sharded", *sharded, "train.microbatches=2").evaluate()[0]["loss"]
    assert found == pytest.approx(tuned.evaluate()[0]["loss"], rel=1e-3)


def test_an_export_and_a_warm_start_have_the_adapters_merged(folder, tuned):
    file = tuned.export(folder / "tuned.safetensors")
    assert not any("adapter" in path for path in safetensors.numpy.load_file(file))
    exported = seedbed.load(file)
    assert exported.config.task.lora is None
    still = train(folder, "still", "schedule.learning_rate=0", weights="tuned")
    expected, *found = (
        run.evaluate(folder / "data")[0]["loss"] for run in (tuned, exported, still)
    )
    assert found == pytest.approx([expected] * 2, rel=1e-4)


def test_targets_choose_the_layers():
    def adapted(model, *targets):
        sizes = {"width": 8, "depth": 1, "heads": 2, "mlp_width": 8}
        task = SequenceConfig(model={"type": model, **sizes}, lora={"targets": targets})
        blueprint = Blueprint(task.build().build_model)
        return {path.split("/adapter")[0] for path in blueprint.trainable(blueprint.param_shapes)}

    assert adapted("decoder", "out") == {"blocks/block0/attention/heads/out"}
    assert adapted("reformer", "mlp") == {"blocks/block0/mlp/hidden", "blocks/block0/mlp/out"}
    with pytest.raises(ConfigError, match="no dense layer for query"):
        adapted("reformer", "query")


def test_a_users_own_layer_called_adapter_is_left_alone():
    arrays = {"block/adapter/down/kernel": np.ones(2), "block/adapter/up": np.ones(2)}
    assert merged(arrays).keys() == without_adapters(arrays).keys() == arrays.keys()


@pytest.mark.parametrize("recipe", ["quick_gpt", "finetune_lm"])
def test_the_decay_rules_of_a_recipe_bring_no_warning(folder, recipe):
    experiment = load_config(recipe, [f"init.weights={folder / 'base'}", "task.lora.rank=2"])
    rules = experiment.optimizer.decay_scales
    blueprint = Blueprint(experiment.task.build().build_model)
    adapters = blueprint.trainable(blueprint.param_shapes)
    assert unused_rules(rules, adapters) == []
    assert unused_rules((*rules, rules[-1].replace(scale=2)), adapters) == [len(rules)]
