"""A sequence model from training to `eval`, `predict` and `sample`."""

import json
import math

import jax
import numpy as np
import pytest
from PIL import Image
from sequences import TINY_REFORMER
from support import logged, run_cli

import seedbed
from seedbed.errors import DataError, InputError
from seedbed.inference.network import wrap_key
from seedbed.nn import Mode
from seedbed.scores import summary
from seedbed.seeding import key_data

LINE = "the quick\tbrown fox é.\n"


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    """It knows one line by heart."""
    folder = tmp_path_factory.mktemp("writer")
    (folder / "book.txt").write_text(LINE * 40 + "the", encoding="utf-8")
    settings = (*TINY_REFORMER[1:], "task.tokens.length=24", "task.tokens.offset=2")
    more = ("train.steps=150", "schedule.learning_rate=0.03")
    return seedbed.train("quick_reformer", *settings, *more, data=folder, out=folder / ".run")


@pytest.fixture(scope="module")
def painter(tmp_path_factory):
    settings = (*TINY_REFORMER, "task.model.attention.0.causal=false", "train.steps=1")
    return seedbed.train("quick_reformer", *settings, out=tmp_path_factory.mktemp("painter"))


def test_text_is_continued(writer):
    command = ("sample", writer.path, "--prompt", "the qu", "--temperature", 0)
    assert run_cli(*command).stdout == f"{LINE}\n"


@pytest.mark.parametrize(
    ("override", "message"), [("seed=1", "use --seed"), ("eval.batch_size=3", "does not read this")]
)
def test_an_override_that_changes_no_sample_is_refused(painter, override, message):
    with pytest.raises(InputError, match=message):
        seedbed.sample(painter.path, override)


def test_text_streams_past_the_context_until_it_stops(writer):
    pieces = []
    options = {"temperature": 0, "length": 100, "stop": "fox", "on_text": pieces.append}
    (sample,) = writer.sample(LINE[:19], **options)
    assert sample.content.startswith(LINE)
    assert sample.content.endswith("fox")
    assert sample.content.count("fox") == 2
    assert pieces == [LINE[:19], *sample.content[19:]]


def test_a_sample_depends_on_its_seed_and_number_alone(writer, tmp_path):
    three = seedbed.sample(writer.path, count=3, temperature=50, length=9, output=tmp_path)
    assert len({tuple(x["tokens"]) for x in three}) == 3
    assert all(2 <= token < 258 for x in three for token in x["tokens"])
    assert (tmp_path / "2.txt").read_bytes().decode() == three[2]["text"]
    (one,), (other,) = (writer.sample(temperature=50, length=9, seed=n) for n in (0, 1))
    assert one.tokens.tolist() == three[0]["tokens"] != other.tokens.tolist()


def test_bits_are_the_models_over_real_tokens_and_sampling_uses_that_model(writer, tmp_path):
    def logits(tokens):
        mode = Mode(False, wrap_key(key_data(0, "evaluation")), np.zeros(1, np.uint32))
        return np.asarray(jax.jit(lambda x: writer.model(x, mode))(tokens[None])[0])

    (tmp_path / "a.txt").write_text(text := "a fox, brown")
    (tmp_path / "long.txt").write_text(text * 3)
    tokens = np.frombuffer(text.encode(), np.uint8).astype(np.int32) + 2
    nats = -float(jax.nn.log_softmax(logits(tokens))[np.arange(12), tokens].mean())
    (scores,), (short, long) = writer.evaluate(tmp_path / "a.txt"), writer.predict(tmp_path)
    found = [scores["loss"] / math.log(2), scores["bits_per_token"], short["bits_per_token"]]
    assert found == pytest.approx([nats / math.log(2)] * 3, rel=1e-5)
    assert (short["tokens"], "note" in scores) == (12, False)
    assert "eval --data" in long["error"]

    drawn = writer.sample(text, top_k=1)[0].tokens
    assert drawn[12:].tolist() == logits(drawn).argmax(1)[12:].tolist()


def test_pictures_are_written_beside_earlier_ones(painter, tmp_path, caplog):
    Image.new("RGB", (4, 4), (1, 2, 3)).save(tmp_path / "start.png")
    (first,) = seedbed.sample(painter.path, prompt=str(tmp_path / "start.png"))
    (second,) = seedbed.sample(painter.path, prompt=str(tmp_path / "start.png"), seed=1)
    assert second["file"] == str(painter.path / "samples" / "1.png")
    pixels = np.asarray(Image.open(first["file"]))
    assert pixels.ravel().tolist() == first["tokens"] != second["tokens"]
    assert (pixels[:2] == (1, 2, 3)).all()
    assert "causal form stands in" in caplog.text


def test_scores_with_upstreams_lsh_are_labelled(painter):
    assert "not a likelihood" in logged(painter.path)[-1]["note"]
    assert "not a likelihood" in summary(json.loads(json.dumps(logged(painter.path)[-1])))


def test_bad_requests_are_explained(writer, painter, trained, colours):
    for run, options, message in (
        (writer, {"prompt": "x" * 24}, "has 24 tokens"),
        (writer, {"length": 0}, "--length must be from 1"),
        (painter, {"length": 49}, "from 1 to 48"),
        (painter, {"stop": "1"}, "Leave out --stop"),
        (writer, {"top_p": 0}, "--top-p"),
        (writer, {"count": 0}, "--count"),
        (writer, {"top_k": 0}, "--top-k"),
        (writer, {"temperature": math.nan}, "--temperature"),
        (painter, {"prompt": "a cat"}, "--prompt names an image"),
        (trained, {}, "Only a sequence model"),
    ):
        with pytest.raises(InputError, match=message):
            run.sample(**options)
    with pytest.raises(DataError, match=r"needs task\.tokens=pixels"):
        writer.evaluate(colours)


def test_check_counts_every_layer_of_the_loop():
    wide = ("task.model.width=256", "task.model.mlp_width=1024", "task.model.reversible=false")
    one, three = (
        seedbed.check("quick_reformer", *TINY_REFORMER, *wide, f"task.model.depth={n}")
        for n in (1, 3)
    )
    # A parameter costs each token two FLOPs forward and four backward.
    expected = 6 * 4 * 48 * (three.parameters - one.parameters)
    assert three.flops_per_step - one.flops_per_step == pytest.approx(expected, rel=0.1)
