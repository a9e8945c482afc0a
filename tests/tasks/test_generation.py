"""Drawing past the context, stopping, and turning tokens into text as they come."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sequences import language_model, mode_for

from seedbed.task import BoundModel
from seedbed.tasks.sequence import generation
from seedbed.tasks.sequence.decoding import Decoding, Sampler
from seedbed.tasks.sequence.streaming import Draft


def drawn(blueprint, params, prompt, length, follows_start=True, temperature=0):
    key = mode_for(1).key
    model = BoundModel(params, lambda x: blueprint.assemble(x, {}), jnp.float32, key)
    decoding = Decoding(model.assemble(jax.device_put(params)), 8)
    run = generation.Generation(model, decoding, Sampler(range(7), temperature), 1, length)
    return [
        *prompt,
        *np.hstack([*run.after(params, np.array(prompt), follows_start, 0)])[0].tolist(),
    ]


@pytest.mark.parametrize(
    ("model", "prompt", "follows_start"),
    [
        ({"type": "decoder"}, [3, 1, 4], False),
        ({"type": "decoder", "positions": "learned"}, [3, 1, 4, 1, 5, 2, 6, 5, 3], True),
        ({"attention": {"type": "lsh", "chunk": 2}, "positions": "learned"}, [3, 1, 4], True),
    ],
)
def test_past_its_context_a_model_goes_on_from_the_latest_half(model, prompt, follows_start):
    blueprint, params = language_model(8, depth=1, **model)
    forward = jax.jit(lambda p, x: blueprint.assemble(p, {}).logits_after(x, mode_for(1))[0])
    expected, start = list(prompt), [0] * follows_start
    seen = start + expected
    while len(expected) < 20:
        if len(seen) > 8:
            seen = start + expected[-4:]
        logits = forward(params, np.array([seen + [0] * (8 - len(seen))]))
        expected.append(int(logits[len(seen) - 1].argmax()))
        seen.append(expected[-1])
    assert drawn(blueprint, params, prompt, 20, follows_start) == expected


def test_draws_do_not_depend_on_how_many_a_call_makes(monkeypatch):
    blueprint, params = language_model(8, type="decoder", depth=1)
    found = []
    for seconds in (0, 1000):
        monkeypatch.setattr(generation, "_SECONDS_PER_CALL", seconds)
        found.append(drawn(blueprint, params, [2], 30, temperature=5))
    assert found[0] == found[1]
    assert len(set(found[0])) > 3


def from_bytes(tokens):
    return bytes(tokens.tolist()).decode(errors="replace")


@given(st.text(max_size=12).map(str.encode) | st.binary(max_size=12), st.integers(0, 12))
def test_the_streamed_pieces_add_up_to_the_text(content, split):
    pieces = []
    draft = Draft(list(content[:split]), from_bytes, on_text=pieces.append)
    draft.extend(list(content[split:]))
    assert draft.finish().content == "".join(pieces) == content.decode(errors="replace")


def test_a_character_appears_as_soon_as_it_is_whole():
    pieces = []
    draft = Draft([], from_bytes, on_text=pieces.append)
    draft.extend(list("a€b🌱".encode())[:-1])
    assert pieces == ["a", "€", "b"]


def test_streaming_keeps_a_space_that_a_tokenizer_drops_from_the_start():
    def decode(tokens):
        return "".join([" to", " be", "e"][n] for n in tokens).removeprefix(" ")

    pieces = []
    Draft([0], decode, on_text=pieces.append).extend([1, 2, 0])
    assert pieces == ["to", " be", "e", " to"]


def test_a_sample_ends_at_a_stop_token_or_text_that_it_drew_itself():
    by_token = Draft(list(b"a.b"), from_bytes, stop_tokens=b".")
    by_text = Draft(list(b"Q: x Q"), from_bytes, stop_text="Q:")
    by_token.extend(list(b"c.d"))
    by_text.extend(list(b": y Q: z"))
    assert (by_token.finish().content, bytes(by_token.finish().tokens.tolist())) == (
        "a.bc",
        b"a.bc.",
    )
    assert by_text.finish().content == "Q: x Q: y Q:"
