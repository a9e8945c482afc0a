"""Writes reference/axlearn_models.json and .tar.xz by running AXLearn's own trainer.

Run it with a Python that has AXLearn, with `DATA_DIR=none` and `NO_GCE_CHECK=true`. Each case is
one of AXLearn's named experiments, made tiny. It trains for five steps, and the archive gets its
printed config and the checkpoint that AXLearn's `Checkpointer` wrote after the second step.
"""

import io
import json
import math
import tarfile
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from axlearn.common import attention, decoder, input_tf_data, layers, optimizers, utils
from axlearn.common.config import config_for_function
from axlearn.common.module import functional
from axlearn.experiments.text.gpt import (
    c4_trainer,
    deterministic_trainer,
    pajama_sigmoid_trainer,
    pajama_trainer,
)
from axlearn.experiments.vision.resnet import imagenet_trainer
from axlearn.vision import resnet

SOURCE = "apple/axlearn at 34aed43c1b, on JAX 0.8.3: SpmdTrainer in float32"
REFERENCE = Path(__file__).parent / "reference"
SAVED_STEP, LAST_STEP = 2, 5
ROWS, LENGTH, VOCABULARY, END = 2, 8, 12, 1
CLASSES, IMAGE_SIZE = 5, 32

LANGUAGE_MODELS = {
    name: make
    for module in (c4_trainer, pajama_trainer, pajama_sigmoid_trainer, deterministic_trainer)
    for name, make in module.named_trainer_configs().items()
    if name.startswith(("fuji", "gala", "honeycrisp", "gspmd"))
}


def language_model(name, width=8, heads=2, depth=2):
    config = LANGUAGE_MODELS[name]()
    model = config.model.decoder
    model.set(dim=width, vocab_size=VOCABULARY)
    model.transformer.num_layers = depth
    model.transformer.layer.feed_forward.hidden_dim = 12
    model.transformer.layer.self_attention.attention.num_heads = heads
    if model.attention_mask:
        model.attention_mask.num_heads = heads
    for each in (config, *config.evalers.values()):
        each.input.source.max_sequence_length = LENGTH
        each.input.input_dispatcher.global_logical_batch_size = ROWS
    return config


def projections(config):
    return config.model.decoder.transformer.layer.self_attention.attention.input_linear


def hastened(optimizer, learning_rate=0.02):
    """Makes the warm-up, the decay and the weight decay all matter within five steps."""
    optimizer.set(learning_rate=learning_rate, weight_decay=0.05)
    optimizer.update_schedule.set(warmup_steps=3, max_step=6)


def fuji_v2():
    config = language_model("fuji-test-v2")
    hastened(config.learner.optimizer.args[1])
    return config


def fuji_v3():
    config = language_model("fuji-test-v3", width=16, heads=4)
    config.model.decoder.lm_head = decoder.LmHead.default_config()
    hastened(config.learner.optimizer.args[1])
    return config


def fuji_unfused():
    """Has a module for each layer and each projection, as the rules for Trainium ask."""
    config = language_model("fuji-test-v3")
    stack = config.model.decoder.transformer
    fused = projections(config).input_linear
    projections(config).input_linear = attention.GroupedQKVLinear.default_config().set(
        num_kv_heads=1, layer=fused.layer
    )
    config.model.decoder.transformer = attention.StackedTransformerLayer.default_config().set(
        num_layers=stack.num_layers, layer=stack.layer
    )
    optimizer = config.learner.optimizer.args[1]
    hastened(optimizer)
    optimizer.weight_decay_per_param_scale = config_for_function(
        optimizers.per_param_scale_by_path
    ).set(description="decay", scale_by_path=[(".*norm.*", 0), (".*layer1.*k_proj.*", 3)])
    return config


def gala(name="gala-1B-sp-rp", **sizes):
    config = language_model(name, **sizes)
    hastened(config.learner.optimizer.args[1])
    return config


def gala_with_biases():
    config = gala()
    model = config.model.decoder
    layer = model.transformer.layer
    layers.set_bias_recursively(model, True)
    for part, name in ((model, "output_norm"), (layer.self_attention, "norm")):
        setattr(part, name, layers.LayerNorm.default_config().set(eps=1e-5))
    layer.feed_forward.set(norm=model.output_norm.clone(), activation="exact_gelu")
    return config


def honeycrisp():
    config = language_model("honeycrisp-3B-sp-rp")
    projections(config).input_linear.num_kv_heads = 1
    config.model.metrics.metrics["lm"].z_loss_scale = 0.01
    hastened(config.learner.optimizer.inner)
    return config


def gspmd(factored):
    config = language_model("gspmd-16B-2x16x8", depth=4)
    projections(config).input_linear.num_kv_heads = 1
    config.model.decoder.transformer.num_microbatches = 2
    config.learner.optimizer.set(factored=factored, weight_decay=0.5)
    config.learner.optimizer.learning_rate.set(scale=0.1, warmup_steps=3)
    return config


def tiny_resnet(is_modern):
    config = imagenet_trainer.named_trainer_configs()["ResNet-Test"]()
    config.model.num_classes = CLASSES
    backbone = config.model.backbone.set(hidden_dim=2, num_blocks_per_stage=[1, 1])
    if is_modern:
        block = resnet.Bottleneck.default_config().set(activation="nn.silu")
        block.squeeze_excitation.se_ratio = 0.25
        backbone.stage.block = block
        backbone.stem = resnet.StemV1.default_config()
        config.learner.ema.decay = 0.5
    for each in (config, *config.evalers.values()):
        each.input.processor.image_size = (IMAGE_SIZE, IMAGE_SIZE)
        each.input.batcher.global_batch_size = ROWS
    config.learner.optimizer.weight_decay = 0.05
    config.learner.optimizer.learning_rate.set(peak_lr=0.05, warmup_steps=3, max_step=6)
    return config


CASES = {
    "fuji_v2": fuji_v2,
    "fuji_v3": fuji_v3,
    "fuji_unfused": fuji_unfused,
    "gala": gala,
    "gala_alibi": lambda: gala("gala-7B-hybridnorm-alibi-sp-rp", width=12, heads=3),
    "gala_sigmoid": lambda: gala("gala-sigmoid-85M-4k-hybridnorm-alibi-sp-rp"),
    "gala_with_biases": gala_with_biases,
    "honeycrisp": honeycrisp,
    "gspmd": lambda: gspmd(factored=True),
    "gspmd_unfactored": lambda: gspmd(factored=False),
    "resnet": lambda: tiny_resnet(is_modern=False),
    "resnet_ema": lambda: tiny_resnet(is_modern=True),
}


def batch_of(step, has_images):
    """The tests draw the same batches."""
    rng = np.random.default_rng(step)
    if has_images:
        image = rng.normal(size=(ROWS, IMAGE_SIZE, IMAGE_SIZE, 3)).astype(np.float32)
        return {"image": image, "label": rng.integers(CLASSES, size=ROWS, dtype=np.int32)}
    labels = rng.integers(END, VOCABULARY, (ROWS, LENGTH), np.int32)
    previous = np.pad(labels[:, :-1], ((0, 0), (1, 0)), constant_values=END)
    return {"input_ids": previous, "target_labels": labels}


def no_examples():
    return lambda: tf.data.Dataset.range(1)


def store(archive, name, content):
    """Adds a file without its owner or its time."""
    member = tarfile.TarInfo(name)
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))


def run(name, config, folder, archive):
    config.set(max_step=LAST_STEP, train_dtype=jnp.float32, mesh_rules=None)
    config.mesh_shape = (1,) * len(config.mesh_axis_names or ("data", "model"))
    config.mesh_axis_names = config.mesh_axis_names or ("data", "model")
    config.checkpointer.save_policy.n = SAVED_STEP
    for evaler in config.evalers.values():
        evaler.eval_dtype = jnp.float32
    store(archive, f"{name}/config.txt", config.debug_string().encode())

    config.set(name="trainer", dir=str(folder), evalers={})
    config.input = input_tf_data.Input.default_config().set(
        source=config_for_function(no_examples),
        processor=config_for_function(input_tf_data.identity),
        batcher=config_for_function(input_tf_data.identity),
    )
    trainer = config.instantiate(parent=None)
    has_images = name.startswith("resnet")

    @jax.jit
    def outputs(weights):
        batch = batch_of(0, has_images)
        options = {"prng_key": jax.random.PRNGKey(0), "state": weights, "is_training": False}
        (loss, aux), _ = functional(trainer.model, inputs={"input_batch": batch}, **options)
        if has_images:
            return {"loss": loss, "logits": aux["logits"]}
        aux, _ = functional(trainer.model, inputs=[batch], method="predict", **options)
        if "logits" in aux:
            return {"loss": loss, "logits": aux["logits"]}
        logits, _ = functional(trainer.model, inputs=[aux], method="compute_logits", **options)
        return {"loss": loss, "logits": logits}

    def rounded(weights):
        found = outputs(weights)
        return {key: np.float64(x).round(6).tolist() for key, x in found.items()}

    result = {"losses": []}
    with trainer.mesh(), trainer.checkpointer:
        trainer.init(jax.random.PRNGKey(0))
        state = trainer.trainer_state
        # Scales of exactly 1 would hide a norm that is in the wrong place.
        rng = np.random.default_rng(0)
        model = jax.tree.map_with_path(
            lambda path, x: x * (rng.uniform(0.5, 1.5, x.shape) if path[-1].key == "scale" else 1),
            state.model,
        )
        state = state._replace(model=model)
        step = jax.jit(trainer._train_step)
        for number in range(1, LAST_STEP + 1):
            state, summary = step(state, batch_of(number, has_images))
            if number > SAVED_STEP:
                result["losses"].append(float(summary["loss"]))
            if number in (SAVED_STEP, LAST_STEP):
                moment = "saved" if number == SAVED_STEP else "last"
                result[moment] = rounded(state.model)
                if "ema" in state.learner:
                    result[f"{moment}_average"] = rounded(state.learner["ema"].ema)
            if number == SAVED_STEP:
                trainer.checkpointer.save(step=number, state=state._asdict())
                trainer.checkpointer.wait_until_finished()
    for file in sorted((folder / "checkpoints").rglob("*")):
        if file.is_file():
            store(archive, f"{name}/{file.relative_to(folder)}", file.read_bytes())
    return result


def parameter_count(config):
    model = config.model.set(name="model").instantiate(parent=None)
    specs = utils.flatten_items(model.create_parameter_specs_recursively())
    return sum(math.prod(spec.shape) for _, spec in specs)


def main():
    cases = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        tarfile.open(REFERENCE / "axlearn_models.tar.xz", "w:xz") as archive,
    ):
        for name, make in CASES.items():
            cases[name] = run(name, make(), Path(folder, name), archive)
    counts = {name: parameter_count(make()) for name, make in sorted(LANGUAGE_MODELS.items())}
    reference = {"source": SOURCE, "cases": cases, "parameters": counts}
    (REFERENCE / "axlearn_models.json").write_text(json.dumps(reference) + "\n")


if __name__ == "__main__":
    main()
