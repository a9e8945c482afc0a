"""The sequence task, which scores a language model in bits per token."""

import contextlib
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from seedbed.data import Batch, Example, Fetch, Record, Source
from seedbed.data.listing import files_under
from seedbed.errors import ConfigError, DataError, UnreadableRecordError
from seedbed.metrics import Mean, Metric
from seedbed.nn import Mode
from seedbed.nn.ops.cross_entropy import cross_entropy_terms
from seedbed.scores import Scores
from seedbed.task import BoundModel, Sample, SampleRequest, Task
from seedbed.tasks.sequence.causality import refuse_a_model_that_looks_ahead
from seedbed.tasks.sequence.models import Decoder, LanguageModel
from seedbed.tasks.sequence.pixels import Pixels
from seedbed.tasks.sequence.positionwise import Positions, Sequences, in_chunks
from seedbed.tasks.sequence.sampling import draw_samples
from seedbed.tasks.sequence.settings import SequenceSettings

logger = logging.getLogger(__name__)

NO_LIKELIHOOD = "not a likelihood: with Trax's LSH, later tokens change earlier predictions"


class Scored(NamedTuple):
    """The loss of each token in nats, and whether it was the model's top prediction.

    The task returns these in place of the logits, so that all logits need never be in memory at
    once.
    """

    nats: Array
    is_top: Array
    log_normaliser: Array
    """The logarithm of the softmax's denominator."""


class SequenceTask(Task):
    """Predicts each token from those before it.

    A batch holds `tokens`, and their `weights` in the loss, which are 0 for padding. Packed
    documents add `segments`, which number them from 1, and text adds its scored `text_bytes`.
    """

    def __init__(self, config: SequenceSettings, vocabulary: int) -> None:
        self.config = config
        self.image_decoding = config.image_decoding
        self.vocabulary = vocabulary
        self.length = config.tokens.extent.length
        is_causal = all(kind.is_causal for kind in config.model.attention)
        self._caveat = {} if is_causal else {"note": NO_LIKELIHOOD}
        self._is_model_checked = False

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        record = fetch(index)
        tokens, weights = self.config.tokens.encode(record, rng, training)
        if len(tokens) > self.length:
            raise DataError(
                f"Record {index} has {len(tokens):,} tokens. Raise task.tokens.length, or make "
                "the source a seedbed.data.sequences.documents.Documents, which is cut to fit."
            )
        self._refuse_larger_ids(f"Record {index}", int(tokens.max(initial=0)) + 1)
        example = self.blank_example()
        example["tokens"][: len(tokens)] = tokens
        example["weights"][: len(tokens)] = weights
        if "segments" in example:
            example["segments"][: len(tokens)] = record.get("segments", 1)
        if not self.config.tokens.follows_start:
            segments = example.get("segments", np.ones(self.length))
            example["weights"][np.diff(segments, prepend=0) != 0] = 0
        if "text_bytes" in example:
            weights = example["weights"][: len(tokens)]
            example["text_bytes"][...] = self.config.tokens.text_bytes(record, tokens, weights)
        return example

    def blank_example(self) -> Example:
        length = self.length
        example = {"tokens": np.zeros(length, np.int32), "weights": np.zeros(length, np.float32)}
        if self.config.tokens.keeps_documents_apart:
            example["segments"] = np.zeros(length, np.int32)
        if self.config.tokens.is_text:
            example["text_bytes"] = np.zeros((), np.float32)
        return example

    def fake_example(self, rng: np.random.Generator) -> Example:
        tokens = rng.integers(self.vocabulary, size=self.length, dtype=np.int32)
        weights = np.ones(self.length, np.float32)
        return self.blank_example() | {"tokens": tokens, "weights": weights}

    def build_model(self, rngs: nnx.Rngs) -> LanguageModel:
        model = self.config.model.build(self.vocabulary, self.config.tokens.extent)
        if self.config.lora:
            self.config.lora.adapt(model)
        return model

    def forward(self, model: LanguageModel, batch: Batch, mode: Mode) -> Scored:
        def score(positions: Positions, features: Sequences, tokens: Array) -> Scored:
            return self._scored(model.head(features), tokens)

        features = self._features(model, batch["tokens"], mode, batch.get("segments"))
        return in_chunks(score, self.config.loss_chunk, features, batch["tokens"])

    def loss(self, outputs: Scored, batch: Batch) -> dict[str, Mean]:
        terms = {"cross_entropy": Mean.of(outputs.nats, _weights(batch))}
        if factor := self.config.z_loss:
            terms["z_loss"] = Mean.of(factor * outputs.log_normaliser**2, _weights(batch))
        return terms

    def metrics(self, outputs: Scored, batch: Batch) -> dict[str, Metric]:
        bits = Mean.of(outputs.nats / math.log(2), _weights(batch))
        metrics: dict[str, Metric] = {"bits_per_token": bits}
        if "text_bytes" in batch:
            text_bytes = (batch["text_bytes"] * batch["valid"]).sum()
            metrics["bits_per_byte"] = Mean(bits.total, text_bytes)
        return metrics | {"accuracy": Mean.of(outputs.is_top, _weights(batch))}

    def predictions(self, outputs: Scored, batch: Batch) -> dict[str, Array]:
        bits = jax.vmap(Mean.of)(outputs.nats / math.log(2), batch["weights"])
        return {"bits_per_token": bits.compute(), "tokens": (batch["weights"] > 0).sum(1)}

    def check_split(self, source: Source) -> None:
        self.config.refuse_other_records(source)
        if (source.vocabulary or 0) > self.vocabulary:
            self._refuse_the_first_larger_id(source)
        # Whatever trains or scores calls this first, so no score of such a model is ever shown.
        if not self._is_model_checked:
            refuse_a_model_that_looks_ahead(
                self.config.model, self.vocabulary, self.config.tokens.extent
            )
            self._is_model_checked = True

    def scores(self, metrics: Mapping[str, Metric]) -> Scores:
        scores = super().scores(metrics)
        per_byte = metrics.get("bits_per_byte")
        if isinstance(per_byte, Mean) and not per_byte.weight:
            del scores["bits_per_byte"]  # Some ids do not tell how long their text was.
        if not self.samples_are_pictures:
            with np.errstate(over="ignore"):
                scores["perplexity"] = float(np.exp2(scores["bits_per_token"]))
        return scores | self._caveat

    def input_files(self, folder: Path) -> list[str]:
        return list(filter(self.config.tokens.takes, files_under(folder)))

    def read_input(self, file: Path) -> Record:
        return self.config.tokens.read(file)

    def examples_in(self, values: Any) -> Source:
        return self.config.tokens.records_in(values)

    @property
    def samples_are_pictures(self) -> bool:
        """Whether a sample is an image rather than text or ids."""
        return isinstance(self.config.tokens, Pixels)

    def sample(self, model: BoundModel, request: SampleRequest) -> list[Sample]:
        """Draws new sequences, as `seedbed sample` does."""
        if not all(kind.is_causal for kind in self.config.model.attention):
            logger.warning("Trax's LSH cannot be decoded exactly, so its causal form stands in.")
        return draw_samples(model, request, self.config.tokens, self.vocabulary)

    def for_export(self) -> "SequenceTask":
        return _WithLogits(self.config, self.vocabulary)

    def preprocessing(self) -> Scores:
        return {
            "tokens": "Ids as `encoding` makes them, padded with 0.",
            "weights": "1 for a token that `bits_per_token` counts, else 0.",
            "encoding": self.config.tokens.without_path().to_tree(),
        }

    def example_inputs(self) -> Sequence[Any]:
        return [self.config.tokens.example_input(self.vocabulary)]

    def refusals(self, batch: Batch) -> dict[str, Array]:
        is_outside = (batch["tokens"] < 0) | (batch["tokens"] >= self.vocabulary)
        return {f"A token is not an id below {self.vocabulary:,}.": is_outside.any(1)}

    def describe(self, prediction: Mapping[str, np.ndarray]) -> Scores:
        return super().describe(prediction) | self._caveat

    def _features(
        self, model: Any, tokens: Array, mode: Mode, segments: Array | None = None
    ) -> Sequences:
        """Returns the features at each position that predict the token there."""
        packing = () if segments is None else (segments,)  # A user's model need not take them.
        if self.config.tokens.follows_start:
            return model.features(tokens, mode, *packing)
        if not isinstance(model, Decoder):
            raise ConfigError("This model needs its start token. Set task.tokens.adds_start=true.")
        # Nothing predicts a first token, which `example` gives no weight.
        features = model.features_after(tokens, mode, *packing)
        return jnp.pad(features[:, :-1], ((0, 0), (1, 0), (0, 0)))

    def _scored(self, logits: Array, tokens: Array) -> Scored:
        logits = logits.astype(jnp.float32)
        log_normaliser, target_logit = cross_entropy_terms(logits, tokens)
        return Scored(log_normaliser - target_logit, logits.argmax(-1) == tokens, log_normaliser)

    def _refuse_the_first_larger_id(self, source: Source) -> None:
        needed = source.vocabulary or 0
        units = source.units()  # Unlike a packed row, a passage is from one place.
        for index in range(len(units)):
            with contextlib.suppress(UnreadableRecordError):
                ids = units.read(index).get("tokens")
                if ids is None:
                    raise DataError(
                        f"The tokenizer has {needed:,} tokens, and the model {self.vocabulary:,}. "
                        f"Use the model's tokenizer, or train with task.vocabulary={needed}."
                    )
                if (largest := int(ids.max())) >= self.vocabulary:
                    self._refuse_larger_ids(f"{units.place(index)}:", largest + 1, needed)
        self._refuse_larger_ids(f"{source.place(0)}: its split", needed)

    def _refuse_larger_ids(self, holder: str, needed: int, needed_by_split: int = 0) -> None:
        if needed > self.vocabulary:
            raise DataError(
                f"{holder} holds the id {needed - 1:,}, and the model has {self.vocabulary:,} "
                f"tokens. Train with task.vocabulary={max(needed, needed_by_split)} or more."
            )


class _WithLogits(SequenceTask):
    """The exported task, which also returns logits. Those at a position predict the token there."""

    def forward(self, model: LanguageModel, batch: Batch, mode: Mode) -> Any:
        logits = model.head(self._features(model, batch["tokens"], mode))
        return self._scored(logits, batch["tokens"]), logits

    def predictions(self, outputs: Any, batch: Batch) -> dict[str, Array]:
        scored, logits = outputs
        scores = super().predictions(scored, batch)
        scores["token_count"] = scores.pop("tokens")  # In ONNX, that name is the input's.
        return scores | {"logits": logits}


def _weights(batch: Batch) -> Array:
    return batch["weights"] * batch["valid"][:, None]
