"""Corpora of rows and .bin files, from their files to packed sequences."""

import codecs
import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import (
    PROSE,
    WITH_PROMPTS,
    batch_of,
    documents_in,
    json_lines,
    opened,
    questions,
    sentences,
)
from hypothesis import given
from hypothesis import strategies as st
from record_files import example, framed
from support import run_cli

from seedbed.data.discovery import detect
from seedbed.data.sequences import corpus, excerpts
from seedbed.data.sequences.discovery import SEQUENCES
from seedbed.data.sequences.packing import lay_out
from seedbed.data.tables.discovery import TABLES
from seedbed.errors import ConfigError, DataError
from seedbed.inspection import inspect_data

END = 256
LONG = "task.tokens.length=256"
TEXTS = sentences(12)
ROWS = [{"id": str(number), "text": text, "meta": {"n": 1}} for number, text in enumerate(TEXTS)]


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def write_parquet(file, rows):
    pq.write_table(pa.Table.from_pylist(rows), file, row_group_size=5)


def write_tfds(folder, rows):
    folder.mkdir(parents=True)
    splits = [{"name": "train", "shardLengths": ["5", str(len(rows) - 5)]}]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "c4", "splits": splits}))
    for number, part in enumerate((rows[:5], rows[5:])):
        records = [example({"url": [b"x"], "text": [row["text"].encode()]}) for row in part]
        (folder / f"c4-train.tfrecord-0000{number}-of-00002").write_bytes(framed(records))


def texts_in(path, *overrides):
    _, batch = batch_of(path, LONG, *overrides)
    documents = [batch["tokens"][row, mask].tolist() for row, mask in documents_in(batch)]
    assert {tokens[-1] for tokens in documents} == {END}
    return sorted(bytes(tokens[:-1]).decode() for tokens in documents)


LINES = json_lines(ROWS)
FILES = {
    "a.jsonl": LINES,
    "A.JSONL": codecs.BOM_UTF8 + LINES.replace(b"\n", b"\r\n\r\n"),
    "wide.ndjson": LINES.decode().encode("utf-16"),
    "lines.json": LINES,
    "array.json": json.dumps(ROWS, indent=2, ensure_ascii=False).encode(),
    "c4.00000-of-00001.json.gz": gzip.compress(LINES),
    "frames.jsonl.zst": zstd(LINES[:300]) + zstd(LINES[300:]),
}


@pytest.mark.smoke
@pytest.mark.parametrize("name", FILES)
def test_json_gives_its_documents_however_it_is_saved(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name])
    (tmp_path / "README.md").write_text("About these.")
    assert texts_in(tmp_path / name) == texts_in(tmp_path) == sorted(TEXTS)
    assert inspect_data(tmp_path / name).splits["train"].format == "json_lines"


def test_a_stray_file_does_not_hide_a_folder_of_text(tmp_path):
    (tmp_path / "book.txt").write_text("Once")
    (tmp_path / "weights.bin").write_bytes(b"\0\1")
    assert texts_in(tmp_path) == ["Once"]


def test_parquet_and_tfds_give_the_same_documents(tmp_path):
    write_parquet(tmp_path / "a.parquet", [*ROWS, ROWS[0] | {"text": ""}])
    write_tfds(tmp_path / "c4" / "1.0.0", ROWS)
    for path, name in ((tmp_path / "a.parquet", "parquet_text"), (tmp_path / "c4", "tfds_text")):
        assert texts_in(path) == sorted(TEXTS)
        assert inspect_data(path).splits["train"].format == name
    sliced = texts_in(tmp_path / "c4", "data.train.split=train[10:]+train[3:7]")
    assert sliced == sorted(TEXTS[10:] + TEXTS[3:7])


def test_the_hubs_layout_keeps_its_splits_apart(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "README.md").write_text("About these.")
    write_parquet(tmp_path / "data" / "train-00000-of-00001.parquet", ROWS[:9])
    write_parquet(tmp_path / "data" / "test-00000-of-00001.parquet", ROWS[9:])
    assert texts_in(tmp_path) == sorted(TEXTS[:9])
    splits = inspect_data(tmp_path).splits
    assert {name: split.examples for name, split in splits.items()} == {"train": 9, "test": 3}


@pytest.mark.parametrize("formats", [SEQUENCES, TABLES])
def test_the_hash_in_a_hub_shards_name_neither_divides_its_set_nor_hides_a_gap(formats, tmp_path):
    shards = [tmp_path / f"train-0000{n}-of-00003-{n}d5a1467fff1081b.parquet" for n in range(3)]
    for number, shard in enumerate(shards):
        write_parquet(shard, ROWS[number::3])
    assert len(detect(tmp_path, formats).sources["train"].open()) == len(ROWS)
    for shard in shards[1:]:
        shard.unlink()
        with pytest.raises(DataError, match="of its numbered shards: train-00001-of-00003"):
            detect(tmp_path, formats).sources["train"].open()


def test_the_splits_of_a_text_are_found_inside_the_folder_of_its_archive(tmp_path):
    (inner := tmp_path / "wikitext-2").mkdir()
    (tmp_path / "README.md").write_text("About these.")
    for name, text in zip(("train", "valid", "test"), TEXTS, strict=False):
        (inner / f"wiki.{name}.tokens").write_text(text, "utf-8")
    found = detect(tmp_path).sources
    assert sorted(found) == ["test", "train", "validation"]
    assert found["train"].files == (str(inner / "wiki.train.tokens"),)


@pytest.mark.parametrize("suffix", [".txt", ".npy"])
def test_a_test_file_in_a_sub_folder_is_not_trained_on(suffix, tmp_path):
    for name in ("de/train", "de/test", *(f"language{n}/train" for n in range(120))):
        (file := tmp_path / (name + suffix)).parent.mkdir(exist_ok=True)
        if suffix == ".npy":
            np.save(file, np.arange(9))
        else:
            file.write_text(TEXTS[0], "utf-8")
    found = detect(tmp_path, SEQUENCES).sources
    assert {name: len(each.open()) for name, each in found.items()} == {"train": 121, "test": 1}


def test_rows_with_a_label_are_a_table_unless_a_task_says_otherwise(tmp_path):
    write_parquet(tmp_path / "a.parquet", [{"text": x, "click": len(x) % 2} for x in TEXTS])
    assert detect(tmp_path).sources[""].type_name() == "table"
    assert texts_in(tmp_path) == sorted(TEXTS)


@pytest.mark.parametrize("packing", ["documents", "joined", "none"])
def test_a_prompt_is_read_and_not_scored(packing, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(json_lines([{"question": "1+1?", "answer": "2"}] * 2))
    overrides = (*WITH_PROMPTS, "task.fields.separator='= '", f"task.tokens.packing={packing}")
    _, batch = batch_of(tmp_path, *overrides)
    is_token = batch["tokens"] > 0
    assert batch["tokens"][is_token].tolist() == [*b"1+1?= 2", END] * 2
    assert batch["weights"][is_token].tolist() == [0, 0, 0, 0, 0, 0, 1, 1] * 2
    assert batch["text_bytes"].tolist() == ([1, 1] if packing == "none" else [2])
    assert ("segments" in batch) == (packing == "documents")


def test_stored_ids_are_packed_as_they_are(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(json_lines([{"input_ids": [5, 0, 999]}, {"input_ids": [7]}]))
    task, batch = batch_of(tmp_path, "task.tokens.length=5")
    assert (task.config.tokens.type_name(), task.vocabulary) == ("ids", 1000)
    assert batch["tokens"].tolist() == [[5, 0, 999, 7, 0]]
    assert batch["segments"].tolist() == [[1, 1, 1, 2, 0]]
    assert "text_bytes" not in batch


@pytest.mark.parametrize(
    "content",
    [
        np.array([300, 9, 5, 9, 6], "<u2").tobytes(),
        np.array([300, 9, 5, 9, 6], "<u4").tobytes(),
        np.pad([20240520, 1, 5], (0, 253)).astype("<i4").tobytes()
        + np.array([300, 9, 5, 9, 6], "<u2").tobytes(),
    ],
    ids=["nanoGPT", "32 bits", "llm.c"],
)
def test_a_bin_file_is_a_stream_whose_end_tokens_part_its_documents(content, tmp_path):
    for name in ("train.bin", "val.bin"):
        (tmp_path / name).write_bytes(content)
    (tmp_path / "meta.pkl").write_bytes(b"\x80\x04never read")
    task, batch = batch_of(
        tmp_path, "task.tokens.length=6", "task.tokens.end_id=9", split="validation"
    )
    assert task.vocabulary == 301
    assert batch["tokens"].tolist() == [[300, 9, 5, 9, 6, 0]]
    assert batch["segments"].tolist() == [[1, 1, 2, 2, 3, 0]]


GOOD = b'{"text": "fine"}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", GOOD + b'\n{"text": "cut', r"a\.jsonl:3: is not JSON \(Unterminated string"),
        ("a.jsonl", b"{'text': 'a'}\n", r"a\.jsonl:1: is not JSON"),
        ("a.jsonl", GOOD + b'"bare"\n', r"a\.jsonl:2: is not a JSON object"),
        ("a.jsonl", GOOD + b"[" * 10**5, r"a\.jsonl:2: is JSON that nests too deeply"),
        ("a.jsonl", GOOD + b'{"txt": "a"}', r"a\.jsonl:2: has no field text.*Did you mean txt\?"),
        ("a.jsonl", GOOD + b'{"text": null}', r"a\.jsonl:2: has null in the field text"),
        ("a.jsonl", GOOD + b'{"text": 3}', r"a\.jsonl:2: has no UTF-8 text in the field text"),
        ("a.jsonl", json_lines(questions(2)), r":1: several fields.*text: question, answer\."),
        ("a.jsonl", b'{"messages": [{}]}', "has no field with text.*its fields are messages"),
        ("a.jsonl", b'{"tokens": [1]}\n{"tokens": [-100]}', r":2: has -100 in the field tokens"),
        ("a.jsonl", b"\n", "has no rows"),
        ("a.jsonl", b'{"text": ""}', "The train split is empty"),
        ("a.json", b'[{"text": "a"},\n{]', r"a\.json:2: is not JSON"),
        ("a.json", b'[{"text": "a"}, {}]', r"a\.json, item 2: has no field text"),
        ("a.jsonl.gz", gzip.compress(LINES)[:-20], "is cut short or damaged"),
        ("a.jsonl.zst", zstd(LINES)[:-20], "is cut short or damaged"),
        ("a.parquet", b"PAR1", "is not a whole Parquet file"),
        ("a.bin", b"PK\x03\x04\0\0", "holds PyTorch weights"),
    ],
    ids=lambda x: x[:30] if isinstance(x, str) else "",
)
def test_bad_rows_are_named(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        batch_of(tmp_path / name)


def test_an_id_past_the_vocabulary_is_named(tmp_path):
    (tmp_path / "train.jsonl").write_bytes(json_lines([{"input_ids": [1, 9]}]))
    rows = [{"input_ids": ids} for ids in ([1], [2, 3], [4, 12], [40])]
    (tmp_path / "test.jsonl").write_bytes(json_lines(rows))
    message = r"test\.jsonl:3: holds the id 12, and the model has 10 tokens.*vocabulary=41"
    with pytest.raises(DataError, match=message):
        batch_of(tmp_path, split="test")


def test_the_data_command_lists_every_bad_line_and_training_still_refuses(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(LINES + b"{\n" + b'{"other": 1}\n' + LINES.splitlines()[0])
    result = run_cli("data", tmp_path, "--json")
    report = json.loads(result.stdout)
    places = [x["places"] for x in report["findings"]]
    file = tmp_path / "a.jsonl"
    assert places == [[f"{file}:13"], [f"{file}:14"], [f"{file}:1", f"{file}:15"]]
    with pytest.raises(DataError, match=r"a\.jsonl:13: is not JSON"):
        batch_of(tmp_path)


def test_the_data_command_counts_tokens_and_shows_the_prompt(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(json_lines([{"question": "1+1?", "answer": "2"}]))
    report = inspect_data(tmp_path, *WITH_PROMPTS, config="quick_gpt")
    assert report.splits["train"].totals == {"bytes": 6, "tokens": 7, "padding": 57, "windows": 1}
    assert [sample["text"] for sample in report.samples] == ["[1+1?\n] 2"]


def test_unpacked_short_documents_bring_advice(tmp_path, caplog):
    (tmp_path / "a.jsonl").write_bytes(json_lines({"text": f"{n:07}"} for n in range(600)))
    opened(tmp_path, "data.holdout=0")
    assert "padding" not in caplog.text
    opened(tmp_path, "data.holdout=0", "task.tokens.packing=none")
    assert "88% of the positions in 600 sequences are padding" in caplog.text


def test_a_model_that_cannot_keep_documents_apart_is_refused(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(LINES)
    with pytest.raises(ConfigError, match=r"cannot keep them apart\. Set it to joined or none"):
        opened(tmp_path, "task.model=reformer")


@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), min_size=1, max_size=40),
    st.integers(1, 20),
    st.sampled_from(["none", "documents", "joined"]),
)
def test_every_scored_token_gets_one_place(sizes, length, packing):
    lengths, prompts = np.array([(max(each), min(each)) for each in sizes]).T
    layout = lay_out(lengths, prompts, length, packing)
    placed = [(x, n) for x, start, stop in layout.pieces.each() for n in range(start, stop)]
    scored = {(x, n) for x in range(len(sizes)) for n in range(prompts[x], lengths[x])}
    assert len(set(placed)) == len(placed)
    assert {(x, n) for x, n in placed if n >= prompts[x]} == scored
    rows = np.split(layout.pieces.lengths, layout.row_starts[1:-1]) if scored else []
    assert all(0 < row.sum() <= length for row in rows)
    if packing == "joined":
        assert all(row.sum() == length for row in rows[:-1])
    else:  # A document that fits is never cut.
        assert np.all(
            (layout.pieces.lengths == lengths[layout.documents])[
                lengths[layout.documents] <= length
            ]
        )


@pytest.mark.parametrize("tokens", ["text, end_id: 256, length: 2048", "subwords, length: 512"])
def test_gsm8k_has_little_padding(tokens, shared_data):
    overrides = (*WITH_PROMPTS, f"task.tokens={{type: {tokens}, packing: documents}}")
    _, batch = batch_of(shared_data / "text" / "gsm8k", *overrides)
    assert batch["segments"].max(1).sum() == 1000
    assert (batch["segments"] == 0).mean() < 0.02


def held_out(path, *overrides):
    experiment, splits = opened(path, *overrides)
    assert not splits.overlap("validation").any()
    return experiment, splits, splits.membership.held_out.tolist()


def test_the_holdout_is_the_same_for_every_tokenizer_and_splits_no_character(tmp_path):
    text = "".join(np.random.default_rng(0).choice(list("日本語のé "), 12_000))  # One long line.
    (tmp_path / "a.txt").write_text(text)
    *_, of_bytes = held_out(tmp_path, "task.tokens={type: text}")
    experiment, splits, of_subwords = held_out(tmp_path, "task.tokens={type: subwords, size: 300}")
    assert of_bytes == of_subwords
    decoded = ""
    for split in (splits["train"], splits["validation"]):
        runs = enumerate(split.excerpts.lengths)
        for tokens in (split.excerpts.read(run, 0, length)["tokens"] for run, length in runs):
            decoded += experiment.task.tokens.decode(tokens)
    assert sorted(decoded) == sorted(text)


def test_the_answers_to_one_prompt_stay_on_one_side_with_their_prompt(tmp_path):
    rows = [
        {"question": f"{PROSE[:900]} {n % 30}", "answer": x} for n, x in enumerate(sentences(90))
    ]
    (tmp_path / "a.jsonl").write_bytes(json_lines(rows))
    _, splits, _ = held_out(tmp_path, *WITH_PROMPTS)
    runs = splits["validation"].split.runs
    assert set(np.bincount(runs.documents % 30)) == {0, 3}
    assert (runs.starts == 0).all()
    assert runs.lengths.min() > 900


@pytest.mark.parametrize("tokens", ["text, end_id: 256", "subwords, size: 400"])
def test_overlap_counts_the_rows_that_have_trained_text(tokens, tmp_path):
    new = "\n".join(sentences(200, 5))
    (tmp_path / "train.txt").write_text(PROSE)
    (tmp_path / "validation.txt").write_text(f"{new}\n{PROSE[2000:5000]}\n{new[::-1]}")
    experiment, splits = opened(tmp_path, f"task.tokens={{type: {tokens}, length: 100}}")
    source, overlap = splits["validation"], splits.overlap("validation")
    texts = [experiment.task.tokens.decode(source.read(n)["tokens"]) for n in range(len(source))]
    counted = "".join(text for text, is_counted in zip(texts, overlap, strict=True) if is_counted)
    assert PROSE[2900:4100] in counted
    assert len(counted) < 3400


def test_a_corpus_is_read_and_tokenised_once_unless_it_or_the_cache_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (file := tmp_path / "a.jsonl").write_bytes(LINES)
    calls = []
    for module in (corpus, excerpts):

        def counted(*arguments, write=module._write):
            calls.append(write)
            return write(*arguments)

        monkeypatch.setattr(module, "_write", counted)

    def tokens(length=64):
        _, batch = batch_of(file, f"task.tokens={{type: subwords, size: 300, length: {length}}}")
        return batch["tokens"].tolist()

    first = tokens()
    assert (tokens(32) != first, tokens() == first, len(calls)) == (True, True, 2)
    for entry in (tmp_path / "cache" / "seedbed" / "corpora").iterdir():
        content = entry.read_bytes()
        entry.unlink()
        entry.write_bytes(content[:-9])
    assert (tokens() == first, len(calls)) == (True, 4)
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))  # It cannot be written.
    assert tokens() == first
    file.write_bytes(LINES + GOOD)
    assert tokens() != first
