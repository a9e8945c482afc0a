"""Runs that have a tokenizer: their scores, and what they keep when its origin is gone."""

import json
import math
import re
import shutil

import jax
import numpy as np
import pytest
import safetensors
from corpora import (
    TINY_GPT,
    WITH_PROMPTS,
    batch_of,
    documents_in,
    json_lines,
    opened,
    questions,
)
from sequences import mode_for
from support import DOCS, saved_bytes

import seedbed
from seedbed.config import assets
from seedbed.errors import InputError
from seedbed.metrics import Mean
from seedbed.nn import Blueprint
from seedbed.resolve.experiment import resolve

ROWS = questions(40)
TRAINED = "task.tokens={type: subwords, size: 400, length: 96}"
SETTINGS = (*TINY_GPT, *WITH_PROMPTS, TRAINED)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    file = tmp_path_factory.mktemp("data") / "problems.jsonl"
    file.write_bytes(json_lines(ROWS))
    return file


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return seedbed.train("quick_gpt", *SETTINGS, data=data, out=tmp_path_factory.mktemp("run"))


@pytest.fixture
def new_process(monkeypatch, tmp_path):
    """Returns a function that forgets every tokenizer that this process has met."""

    def forget():
        monkeypatch.setattr(assets, "_contents", {})
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    return forget


def scores(model, data):
    (found,) = model.evaluate(data, "validation")
    return {name: found[name] for name in ("examples", "loss", "bits_per_byte", "perplexity")}


@pytest.mark.parametrize("adds_start", [True, False])
def test_a_packed_document_has_the_losses_that_it_has_alone(adds_start, data):
    overrides = (f"task.tokens.adds_start={adds_start}", "task.fields.prompt=null")
    task, batch = batch_of(data, *SETTINGS, *overrides)
    blueprint, rng = Blueprint(task.build_model), np.random.default_rng(0)
    params = {
        k: x + np.float32(rng.normal(0, 0.3, x.shape)) for k, x in blueprint.initial(0)[0].items()
    }
    model = blueprint.assemble(jax.device_put(params), {})
    places = list(documents_in(batch))
    assert len(places) == len(ROWS) > 1.5 * len(batch["tokens"])
    alone = np.zeros((len(places), task.length), np.int32)
    for number, (row, mask) in enumerate(places):
        alone[number, : mask.sum()] = batch["tokens"][row, mask]

    def nats(inputs):
        mode = mode_for(len(inputs["tokens"]))
        return np.asarray(jax.jit(lambda x: task.forward(model, x, mode).nats)(inputs))

    packed, separate = nats(batch), nats({"tokens": alone})
    for number, (row, mask) in enumerate(places):
        is_scored = batch["weights"][row, mask] > 0
        assert is_scored.tolist() == [adds_start] + [True] * (mask.sum() - 1)
        expected = separate[number, : mask.sum()][is_scored]
        np.testing.assert_allclose(packed[row, mask][is_scored], expected, atol=1e-4)


def test_the_scores_count_the_answers_tokens_and_bytes(run, tmp_path):
    rows = questions(49)[40:]
    (file := tmp_path / "test.jsonl").write_bytes(json_lines(rows))
    (found,) = run.evaluate(file, "test")
    answers = [row["answer"] for row in rows]
    tokens = sum(len(ids) + 1 for ids in run.config.task.tokens.open().encode_all(answers))
    bits = found["loss"] * tokens / math.log(2)
    assert found["bits_per_byte"] == pytest.approx(bits / len("".join(answers).encode()), 1e-5)
    assert found["perplexity"] == pytest.approx(math.exp(found["loss"]), 1e-5)


def test_ids_that_do_not_tell_their_texts_length_have_no_bits_per_byte(run):
    task, bits = run.predictor.task, np.float64(48)
    metrics = {"bits_per_token": Mean(bits, 16), "bits_per_byte": Mean(bits, 24)}
    assert task.scores(metrics)["bits_per_byte"] == 2
    assert "bits_per_byte" not in task.scores(metrics | {"bits_per_byte": Mean(bits, 0)})


def test_a_run_resumes_exactly_in_processes_without_its_tokenizers_file(
    run, data, tmp_path, new_process
):
    file = shutil.copy(run.path / "config_assets" / "tokenizer.json", tmp_path / "own.json")
    settings, out = (*SETTINGS, f"task.tokens.tokenizer={file}"), tmp_path / "run"
    seedbed.train("quick_gpt", *settings, data=data, out=out, stop_at=3)
    file.unlink()
    new_process()
    workers = ("data.worker_type=processes", "data.workers=1")
    resumed = seedbed.train("quick_gpt", *settings, *workers, data=data, out=out)
    assert saved_bytes(out) == saved_bytes(run.path)

    export = resumed.export(tmp_path / "model.safetensors")
    with safetensors.safe_open(export, "numpy") as stored:
        assert str(tmp_path) not in json.dumps(stored.metadata())
    expected = scores(resumed, data)
    (out / "config_assets" / "tokenizer.json").write_text("{}")
    new_process()
    with pytest.raises(InputError, match=r"is not in the run's config_assets/tokenizer\.json"):
        seedbed.evaluate(out)
    assert scores(seedbed.load(export), data) == expected


def test_text_is_predicted_and_sampled_through_the_stored_tokenizer(run, tmp_path, new_process):
    new_process()
    model, text = seedbed.load(run.path), "You may copy the Work"
    (file := tmp_path / "a.txt").write_text(text)
    (from_file,) = model.predict([file])
    assert from_file["tokens"] == len(model.config.task.tokens.prompt(text)) < len(text)
    (sample,) = model.sample(prompt=text, length=20)
    assert sample.content.startswith(text)


def test_the_manuals_program_continues_a_prompt_as_the_run_does(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run.export("model.onnx")
    section = (DOCS / "export.md").read_text().partition("### A language model")[2]
    exec(re.findall(r"```python\n(.*?)```", section, re.DOTALL)[0], {})
    length = len(run.config.task.tokens.prompt("Once upon")) + 10
    (sample,) = run.sample("Once upon", length=length, temperature=0, ignore_end=True)
    assert json.loads(capsys.readouterr().out) == {"text": sample.content}


def test_subwords_keep_the_recipes_length_but_not_the_id_that_ends_its_bytes(data):
    experiment, _ = resolve("quick_gpt", [*WITH_PROMPTS, "task.tokens.type=subwords"], data)
    assert (experiment.task.tokens.length, experiment.task.tokens.end_id) == (64, None)


@pytest.mark.parametrize("recipe", ["quick_gpt", "finetune_lm"])
def test_a_warm_start_takes_the_tokenizer_and_an_override_drops_it(
    recipe, run, tmp_path, new_process
):
    (file := tmp_path / "new.txt").write_text("Other words altogether.\n" * 9)
    own = run.config.task
    for source in (run.path, run.export(tmp_path / "model.safetensors")):
        new_process()
        experiment, splits = resolve(recipe, [f"init.weights={source}", "data.holdout=0"], file)
        task = experiment.task.for_data(splits["train"])
        assert (task.tokens.sha256, task.vocabulary) == (own.tokens.sha256, own.vocabulary)
        assert (task.model, task.tokens.start_id, task.tokens.end_id) == (own.model, 0, None)
    changed, _ = resolve(run.path / "config.yaml", ["task.tokens.size=300"], None)
    assert changed.task.tokens.sha256 is None


def test_stored_ids_of_a_byte_level_tokenizer_know_their_bytes(run, tmp_path):
    tokens, text = run.config.task.tokens, "größer than the Work"
    np.array([*tokens.prompt(text), 0], "<u2").tofile(tmp_path / "train.bin")
    own = f"task.tokens={{type: subwords, tokenizer: {run.path / 'config_assets'}}}"
    task, batch = batch_of(tmp_path, own)
    assert (task.vocabulary, batch["text_bytes"].tolist()) == (400, [len(text.encode())])
    with pytest.raises(InputError, match="There is no training text to train a tokenizer on"):
        opened(tmp_path, "data.holdout=0", "task.tokens=subwords")
