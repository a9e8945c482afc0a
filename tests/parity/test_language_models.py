"""GPT-2 and the Llama family against Transformers, from their files to their text and exports."""

import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from parity.named_weights import named_weights
from parity.test_published_models import skipping_without_the_hub
from published_decoders import STORED, publish
from sequences import mode_for
from support import run_cli

import seedbed
from seedbed.errors import InputError, UnsupportedError
from seedbed.pretrained import open_weights

INPUTS = STORED["inputs"]


def logits_after(run, inputs):
    model = run.predictor.bound_model()
    forward = jax.jit(lambda params, x: model.assemble(params).logits_after(x, mode_for(1)))
    return forward(model.params, np.array([inputs]))[0]


@pytest.mark.parametrize("name", STORED["tiny"])
def test_tiny_models_give_transformers_logits(name, tmp_path):
    run = seedbed.load(publish(tmp_path / name, name))
    assert_allclose(logits_after(run, INPUTS), STORED["tiny"][name]["logits"], atol=2e-4)


@pytest.mark.parametrize("name", ["gpt2", "llama3", "mistral"])
def test_a_prompt_is_continued_as_in_transformers(name, tmp_path):
    run = seedbed.load(publish(tmp_path / name, name))
    (sample,) = run.sample(" ".join(map(str, INPUTS[1:6])), temperature=0)
    assert sample.tokens.tolist() == STORED["tiny"][name]["greedy"]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("llama3", {"rope_scaling": {"rope_type": "yarn"}}, "rope_scaling.rope_type is 'yarn'"),
        ("llama2", {"rope_scaling": {"type": "dynamic"}}, "rope_scaling.type is 'dynamic'"),
        ("llama2", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("llama2", {"quantization_config": {"bits": 4}}, "quantization_config is"),
        ("qwen2", {"use_sliding_window": True}, "use_sliding_window is True"),
        ("qwen3", {"model_type": "qwen3_moe"}, "'qwen3_moe', which Seedbed does not read"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(name, changes, message, tmp_path):
    with pytest.raises(UnsupportedError, match=message):
        seedbed.load(publish(tmp_path / name, name, **changes))


def test_copies_and_buffers_are_dropped_but_an_unknown_tensor_is_named(tmp_path):
    table = named_weights("model.embed_tokens.weight", (11, 32))
    spare = {"lm_head.weight": table, "model.layers.0.self_attn.rotary_emb.inv_freq": table[0]}
    run = seedbed.load(publish(tmp_path / "a", "llama3", spare, partial_rotary_factor=1.0))
    assert "head/kernel" not in run.predictor.weights.params
    with pytest.raises(InputError, match=r"score\.weight has no place"):
        seedbed.load(publish(tmp_path / "b", "llama3", {"score.weight": table}))


def test_special_tokens_come_from_both_configs(tmp_path):
    folder = publish(tmp_path / "model", "llama3", bos_token_id=None, eos_token_id=[4, 50256])
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [5, 4]}))
    tokens = seedbed.load(folder).config.task.tokens
    assert (tokens.extent.start_token, tokens.stop_tokens) == (4, (4, 5))


@pytest.mark.parametrize("adds_one", [False, True])
def test_a_prompt_follows_the_start_token_only_if_the_tokenizer_adds_it(tmp_path, adds_one):
    pytest.importorskip("tokenizers")
    text = {"Sequence": {"id": "A", "type_id": 0}}
    start = [{"SpecialToken": {"id": "^", "type_id": 0}}] if adds_one else []
    template = {"type": "TemplateProcessing", "single": [*start, text], "pair": [text, text]}
    template["special_tokens"] = {"^": {"id": "^", "ids": [1], "tokens": ["^"]}}
    tokenizer = {
        "model": {
            "type": "BPE",
            "vocab": {x: n for n, x in enumerate("u^$abcdefgh")},
            "merges": [],
        },
        "post_processor": {"type": "Sequence", "processors": [template]},
    }
    folder = publish(tmp_path / "model", "llama3")
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert open_weights(str(folder)).task["tokens"]["adds_start"] == adds_one


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", "llama3", "qwen3"])
def test_every_format_of_export_gives_transformers_logits(name, tmp_path):
    import onnxruntime

    run = seedbed.load(publish(tmp_path / name, name))
    expected = STORED["tiny"][name]["logits"]
    tokens = np.zeros((1, 24), np.int32)
    tokens[0, :10] = INPUTS  # Without a start token, the logits at position 0 mean nothing.
    inputs = {"tokens": tokens, "weights": np.ones((1, 24), np.float32)}

    reopened = seedbed.load(run.export(tmp_path / "model.safetensors"))
    assert_allclose(logits_after(reopened, INPUTS), expected, atol=2e-4)
    session = onnxruntime.InferenceSession(run.export(tmp_path / "model.onnx"))
    assert_allclose(session.run(["logits"], inputs)[0][0, 1:11], expected, atol=2e-4)
    stored = bytearray(run.export(tmp_path / "model.stablehlo").read_bytes())
    logits = jax.export.deserialize(stored).call(**inputs)["logits"]
    assert_allclose(logits[0, 1:11], expected, atol=2e-4)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("name", STORED["published"])
def test_published_models_give_transformers_logits_text_and_perplexity(name, tmp_path):
    expected = STORED["published"][name]
    with skipping_without_the_hub():
        run = seedbed.load(f"hf:{name}", "task.tokens.length=64")
    assert run.config.task.tokens.prompt(STORED["text"]).tolist() == expected["ids"]
    logits = logits_after(run, expected["ids"])[::4, :: STORED["every"]]
    assert_allclose(logits, expected["logits"], atol=1e-3, rtol=0)

    (tmp_path / "text.txt").write_text(STORED["text"] * 5, encoding="utf-8")
    (scores,) = run.evaluate(tmp_path / "text.txt")
    assert scores["examples"] > 1
    assert scores["perplexity"] == pytest.approx(expected["perplexity"], rel=1e-3)

    (free,) = run.sample(temperature=0, length=24)  # The same length compiles the same loop.
    assert free.tokens[:23].tolist() == expected["free"]["tokens"]
    options = ("--prompt", STORED["prompt"], "--temperature", 0, "--length", 24)
    assert run_cli("sample", f"hf:{name}", *options).stdout == expected["prompted"]["text"] + "\n"
