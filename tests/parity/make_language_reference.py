"""Writes reference/language.json. It needs torch, transformers and peft."""

import json
from pathlib import Path

import peft
import torch
import transformers
from named_weights import named_weights
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

FILE = Path(__file__).parent / "reference" / "language.json"
INPUTS = [1, 7, 3, 3, 10, 4, 9, 5, 8, 6]
SIZES = {"vocab_size": 11, "bos_token_id": 1, "eos_token_id": 2}
LLAMA = SIZES | {
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 24,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
# These are written as published files have them, in the forms of Transformers 4 and 5.
TINY = {
    "gpt2": SIZES
    | {"model_type": "gpt2", "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 24},
    "llama2": LLAMA
    | {"model_type": "llama", "num_key_value_heads": None, "attention_bias": True, "mlp_bias": True}
    | {"rope_scaling": {"type": "linear", "factor": 2.0}},
    "llama3": LLAMA
    | {"model_type": "llama", "rope_theta": 50.0, "rope_scaling": LLAMA3_ROPE}
    | {"tie_word_embeddings": True},
    "mistral": LLAMA | {"model_type": "mistral", "sliding_window": 3, "head_dim": 4},
    "qwen2": LLAMA
    | {"model_type": "qwen2", "rope_parameters": {"rope_type": "default", "rope_theta": 30.0}},
    "qwen3": LLAMA | {"model_type": "qwen3", "head_dim": 6, "rms_norm_eps": 0.01},
}
PUBLISHED = (
    "distilbert/distilgpt2",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)
PROMPT = "The capital of France is"
TEXT = "A naïve café owner counted 1,204 cups.\nNobody  believed her, so she counted again."
LENGTH = 24
EVERY = 1999


def rounded(tensor):
    return tensor.detach().double().numpy().round(5).tolist()


def with_named_weights(model, keep=lambda name: True):
    """Fills the parameters, and returns their shapes."""
    chosen = {name: x for name, x in model.named_parameters() if keep(name)}
    for name, x in chosen.items():
        x.data = torch.from_numpy(named_weights(name, tuple(x.shape)))
    return {name: list(x.shape) for name, x in chosen.items()}


def tiny_model(settings):
    config = AutoConfig.for_model(**json.loads(json.dumps(settings)))
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    return model, with_named_weights(model)


def greedy(model, prompt):
    inputs = torch.tensor([prompt]) if prompt else None
    return model.generate(inputs, do_sample=False, max_length=LENGTH)[0].tolist()


def tiny(settings):
    model, shapes = tiny_model(settings)
    logits = rounded(model(torch.tensor([INPUTS])).logits[0])
    return {
        "config": settings,
        "shapes": shapes,
        "logits": logits,
        "greedy": greedy(model, INPUTS[1:6]),
    }


def lora():
    """PEFT's logits, gradients and merged kernel, with adapters on all of llama3's layers."""
    model = peft.get_peft_model(
        tiny_model(TINY["llama3"])[0],
        peft.LoraConfig(r=2, lora_alpha=3, target_modules="all-linear"),
    )
    shapes = with_named_weights(model, lambda name: "lora_" in name)
    inputs = torch.tensor([INPUTS])
    outputs = model(inputs, labels=inputs)
    outputs.loss.backward()
    gradients = {name: x.grad for name, x in model.named_parameters() if x.requires_grad}
    merged = model.merge_and_unload().model.layers[1].self_attn.k_proj.weight
    return {
        "shapes": shapes,
        "loss": outputs.loss.item(),
        "gradient_norms": {name: x.norm().item() for name, x in gradients.items()},
        "merged_key_row": rounded(merged[0]),
    }


def perplexity(model, ids, length):
    """Over windows that do not overlap, each weighted by the tokens that it scores."""
    windows = [x for x in torch.tensor([ids]).split(length, 1) if x.shape[1] > 1]
    nats = sum(model(x, labels=x).loss * (x.shape[1] - 1) for x in windows)
    return (nats / sum(x.shape[1] - 1 for x in windows)).exp().item()


@torch.no_grad()
def published(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    ids = tokenizer(TEXT).input_ids
    prompted, free = greedy(model, tokenizer(PROMPT).input_ids), greedy(model, None)[1:]
    return {
        "ids": ids,
        "logits": rounded(model(torch.tensor([ids])).logits[0, ::4, ::EVERY]),
        "perplexity": perplexity(model, tokenizer(TEXT * 5).input_ids, 64),
        "prompted": {"tokens": prompted, "text": tokenizer.decode(prompted)},
        "free": {"tokens": free, "text": tokenizer.decode(free)},
    }


def main():
    reference = {
        "source": f"transformers {transformers.__version__} and peft {peft.__version__}",
        "inputs": INPUTS,
        "tiny": {name: tiny(settings) for name, settings in TINY.items()},
        "lora": lora(),
        "prompt": PROMPT,
        "text": TEXT,
        "every": EVERY,
        "published": {name: published(name) for name in PUBLISHED},
    }
    FILE.write_text(json.dumps(reference) + "\n")


if __name__ == "__main__":
    main()
