"""A language model from a user's package must not see its targets, and can be sampled."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import seedbed
from seedbed.config import setting
from seedbed.errors import ConfigError
from seedbed.resolve.experiment import resolve
from seedbed.tasks.sequence import Attention, AttentionConfig, LanguageModel, ModelConfig
from seedbed.tasks.sequence.decoder import DecoderOnly
from seedbed.tasks.sequence.models import Reformer
from seedbed.tasks.sequence.shorten import Shorten


class Bigram(ModelConfig):
    flaw: Literal["unshifted", "pooled", "pairs"] | None = setting("Its leak.", default=None)
    base: Literal["module", "language_model", "stubs", "steps"] = setting(
        "Its class.", default="module"
    )

    def build(self, vocabulary, extent):
        classes = {"module": _Bigram, "language_model": _Derived, "stubs": _WithStubs}
        return (classes | {"steps": _WithSteps})[self.base](vocabulary, self.flaw)


class _Bigram(nnx.Module):
    def __init__(self, vocabulary, flaw):
        rngs, self.flaw = nnx.Rngs(0), flaw
        self.embed = nnx.Embed(vocabulary, 8, rngs=rngs)
        self.head = nnx.Linear(8, vocabulary, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def features(self, tokens, mode, segments=None):
        if self.flaw != "unshifted":
            tokens = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)))
        x = self.embed(tokens)
        if self.flaw == "pooled":
            return x + x.mean(1, keepdims=True)
        if self.flaw == "pairs":
            return x + x[:, 1::2].repeat(2, 1)
        return x


class _Derived(_Bigram, LanguageModel):
    pass


class _WithStubs(_Bigram):
    def start(self, batch, length, mode):
        pass

    def step(self, memory, previous, position, mode):
        pass


class _WithSteps(_Bigram):
    def start(self, batch, length, mode):
        return ()

    def step(self, memory, previous, position, mode):
        return self.head(self.embed(previous)), memory


class Boastful(Bigram):
    @property
    def can_pack(self):
        return True


class OwnDecoder(DecoderOnly):
    pass


class OwnReformer(Reformer):
    pass


class OwnShorten(Shorten):
    pass


class Unmasked(AttentionConfig):
    def build(self, site):
        return _Unmasked(self, site)


class _Unmasked(Attention):
    def mix(self, head, rng):
        return nnx.softmax(head.query @ head.key.T) @ head.value

    def empty_memory(self, length, dtype):
        raise NotImplementedError

    def mix_next(self, memory, head, position):
        raise NotImplementedError


SIZES = "width: 8, depth: 1, heads: 2, mlp_width: 8"


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """Each id is one more than the one before, modulo 5."""
    folder = tmp_path_factory.mktemp("counting")
    np.save(folder / "train.npy", (np.arange(5)[:, None] + np.arange(16)) % 5)
    np.save(folder / "val.npy", np.arange(11) % 5)
    return folder


def train(model, data, out):
    settings = ("task.tokens.length=16", "train.steps=40", "schedule.learning_rate=0.1")
    quiet = ("eval.every=null", "checkpoint.every=null", "log.tensorboard=false")
    model = f"task.model={{type: '{__name__}:{model}}}"
    return seedbed.train("quick_reformer", model, *settings, *quiet, data=data, out=out)


@pytest.mark.parametrize("flaw", ["unshifted", "pooled", "pairs"])
def test_a_model_that_sees_its_targets_is_refused_before_training(counting, tmp_path, flaw):
    with pytest.raises(ConfigError, match=r"(?s)Bigram sees the tokens.*jnp\.pad"):
        train(f"Bigram', flaw: {flaw}", counting, tmp_path / "run")
    assert not (tmp_path / "run" / "metrics.jsonl").exists()


def test_a_model_that_only_claims_to_keep_documents_apart_is_refused(counting, tmp_path):
    with pytest.raises(ConfigError, match="Boastful says that it can_pack"):
        train("Boastful'", counting, tmp_path / "run")


def test_an_attention_without_a_mask_is_refused_by_check(counting):
    model = f"task.model={{type: transformer, {SIZES}, attention: ['{__name__}:Unmasked']}}"
    with pytest.raises(ConfigError, match="Unmasked sees the tokens"):
        seedbed.check("quick_reformer", model, "task.tokens.length=512", data=counting)


@pytest.mark.parametrize(
    "model",
    [
        "OwnReformer', attention: [{type: lsh, chunk: 8, causal: false}]",
        "OwnDecoder'",
        "OwnShorten', embedding_width: 8, attention: [{type: lsh, chunk: 4}]",
    ],
)
def test_sound_models_and_traxs_lsh_pass_the_check(counting, model):
    model = f"task.model={{type: '{__name__}:{model}, {SIZES}}}"
    experiment, splits = resolve(
        "quick_reformer", [model, "task.tokens.length=48", "task.vocabulary=5"], counting
    )
    assert experiment.task.build().check_split(splits["train"]) is None


@pytest.mark.parametrize("base", ["module", "language_model", "stubs", "steps"])
def test_a_model_is_sampled_past_its_length_with_or_without_steps(counting, tmp_path, base):
    run = train(f"Bigram', base: {base}", counting, tmp_path / "run")
    (sample,) = run.sample(prompt="2 3", length=20, temperature=0)
    assert sample.tokens.tolist() == [2, 3, 4, 0, 1] * 4
