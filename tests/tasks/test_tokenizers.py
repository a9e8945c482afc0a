"""Tokenizers from files, against the libraries that wrote them, and trained ones."""

import base64
import collections
import functools
import io
import itertools
import json

import numpy as np
import pytest
import sentencepiece
import tiktoken
from corpora import PROSE, batch_of, opened
from hypothesis import given, settings
from hypothesis import strategies as st
from tiktoken_ext import openai_public

from seedbed.data.sequences import excerpts
from seedbed.errors import InputError, UnsupportedError
from seedbed.tasks.sequence.subwords import Subwords
from seedbed.tasks.sequence.tokenization import byte_level
from seedbed.tasks.sequence.tokenization.training import learn_merges

AWKWARD = [
    *("", " ", "  two  spaces ", "tab\tand\n\nlines\r\n", "I'LL pay 1234567 it's  \n "),
    *("größer ﬁne ① 日本語 🙂", "one<n>two <n> [x]", "camelCaseWord a/b/\n/c"),
]
TEXTS = st.text(" \n\t'.,/sSlLtTheé19日🙂", max_size=24)
SENTENCEPIECE = {
    "unigram": {},
    "unigram with symbols": {"user_defined_symbols": ["<n>", "[x]"], "byte_fallback": True},
    "bpe": {"model_type": "bpe", "add_dummy_prefix": False},
    "bpe as Llama's": {
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
        "user_defined_symbols": ["<n>"],
    },
}


def sentencepiece_model(**options):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE.splitlines()),
        model_writer=(model := io.BytesIO()),
        vocab_size=550,
        hard_vocab_limit=False,
        minloglevel=2,
        num_threads=1,
        **options,
    )
    return model.getvalue()


@pytest.fixture(scope="module", params=SENTENCEPIECE)
def sentencepiece_file(request, tmp_path_factory):
    file = tmp_path_factory.mktemp("sentencepiece") / "tokenizer.model"
    file.write_bytes(sentencepiece_model(**SENTENCEPIECE[request.param]))
    return file


@pytest.mark.smoke
def test_a_sentencepiece_model_gives_its_own_librarys_ids(sentencepiece_file):
    theirs = sentencepiece.SentencePieceProcessor(str(sentencepiece_file))
    ours = Subwords(tokenizer=str(sentencepiece_file.parent)).open()
    assert (ours.size, ours.end_id) == (theirs.vocab_size(), theirs.eos_id())
    texts = [*PROSE.split("\n\n"), *AWKWARD]
    assert [x.tolist() for x in ours.encode_all(texts)] == theirs.encode(texts)
    ids = theirs.encode("You may copy the Work.")
    assert ours.decode(ids) == theirs.decode(ids)


def test_a_long_text_has_the_same_ids_in_chunks(sentencepiece_file, tmp_path, monkeypatch):
    monkeypatch.setattr(excerpts, "_CHUNK_BYTES", 200)
    text = f"größer {PROSE[:3000]} 日本語 end"
    (tmp_path / "a.txt").write_text(text)
    tokens = f"task.tokens={{type: subwords, length: 50, tokenizer: {sentencepiece_file}}}"
    _, splits = opened(tmp_path, "data.holdout=0", tokens, "task.tokens.packing=none")
    rows = [splits["train"].read(index) for index in range(len(splits["train"]))]
    theirs = sentencepiece.SentencePieceProcessor(str(sentencepiece_file))
    ids = np.concatenate([row["tokens"] for row in rows]).tolist()
    assert ids == theirs.encode(text, add_eos=True)
    assert sum(row["text_bytes"].sum() for row in rows) == pytest.approx(len(text.encode()))


@functools.cache
def ranks():
    """Bytes, and then tokens that several pairs of others could form."""
    words = collections.Counter([*PROSE.replace(" ", "| ").split("|"), *AWKWARD, *AWKWARD])
    spelt = {word.encode().decode("latin-1"): count for word, count in words.items()}
    merged = ("".join(pair).encode("latin-1") for pair in learn_merges(spelt))
    tokens = dict.fromkeys([*(bytes([byte]) for byte in range(256)), *merged])
    return {token: rank for rank, token in enumerate(tokens)}


def tiktoken_file(file):
    file.write_text("".join(f"{base64.b64encode(x).decode()} {n}\n" for x, n in ranks().items()))
    return str(file)


@pytest.mark.parametrize(
    ("name", "size"), [("r50k_base", 50_256), ("cl100k_base", 100_256), ("o200k_base", 199_998)]
)
def test_a_tiktoken_file_gives_its_own_librarys_ids(name, size, tmp_path, monkeypatch):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: ranks())
    published = getattr(openai_public, name)()
    theirs = tiktoken.Encoding(**(published | {"explicit_n_vocab": None}))
    known = byte_level._PUBLISHED_BY_SIZE
    monkeypatch.setitem(known, len(ranks()), known[size])
    ours = Subwords(tokenizer=tiktoken_file(tmp_path / "vocabulary")).open()
    assert ours.end_id == theirs.eot_token

    @settings(max_examples=300)
    @given(TEXTS)
    def check(text):
        ids = theirs.encode(text, allowed_special="all")
        assert ours.encode(text).tolist() == ids
        assert ours.decode(ids) == text

    check()
    for text in (PROSE, "a<|endoftext|>b", *AWKWARD):
        check.hypothesis.inner_test(text)


def test_an_unknown_tiktoken_file_needs_its_pattern(tmp_path):
    file = tiktoken_file(tmp_path / "own.tiktoken")
    with pytest.raises(InputError, match=r"Set task\.tokens\.split_pattern"):
        Subwords(tokenizer=file).open()
    pattern = r" ?\S+|\s"
    theirs = tiktoken.Encoding("own", pat_str=pattern, mergeable_ranks=ranks(), special_tokens={})
    ours = Subwords(tokenizer=file, split_pattern=pattern).open()
    assert (ours.encode(PROSE).tolist(), ours.end_id) == (theirs.encode(PROSE), len(ranks()))


def test_a_pattern_is_refused_for_a_tokenizer_that_has_its_own(tmp_path):
    (tmp_path / "tokenizer.json").write_text('{"model": {}}')
    with pytest.raises(InputError, match=r"Unset task\.tokens\.split_pattern"):
        Subwords(tokenizer=str(tmp_path), split_pattern=".").open()


@given(st.dictionaries(st.text("abc", min_size=1, max_size=7), st.integers(1, 4), max_size=8))
def test_each_merge_is_of_the_most_frequent_pair(word_counts):
    words = {word: " " + "  ".join(word) + " " for word in word_counts}

    def pair_counts():
        counts = collections.Counter()
        for word, count in word_counts.items():
            for pair in itertools.pairwise(words[word].split()):
                counts[pair] += count
        return counts

    for left, right in learn_merges(word_counts):
        counts = pair_counts()
        assert (left, right) == min(counts, key=lambda pair: (-counts[pair], pair))
        words = {x: y.replace(f" {left}  {right} ", f" {left}{right} ") for x, y in words.items()}
    assert max(pair_counts().values(), default=0) < 2


def test_a_trained_tokenizer_sees_only_the_training_split(tmp_path):
    for number in range(20):  # Each file has a frequent word of its own.
        word = "".join(np.random.default_rng(number).choice(list("qxzjkvw"), 7))
        (tmp_path / f"{number}.txt").write_text(f" {word}" * 30)
    experiment, splits = opened(tmp_path, "task.tokens={type: subwords, size: 1000}")
    tokenizer = experiment.task.tokens.open()
    assert experiment.task.vocabulary == tokenizer.size < 1000

    def tokens_per_word(split):
        units = splits[split].units()
        texts = [units.read(index)["bytes"].tobytes().decode() for index in range(len(units))]
        return {len(tokenizer.encode(text)) / 30 for text in texts}

    assert tokens_per_word("train") == {1}
    assert min(tokens_per_word("validation")) > 1
    assert tokenizer.decode(tokenizer.encode("".join(AWKWARD)).tolist()) == "".join(AWKWARD)


def test_a_files_own_padding_and_truncation_are_not_applied(tmp_path):
    characters = Subwords(tokenizer=tiktoken_file(tmp_path / "a"), split_pattern=".")
    spec = json.loads(
        characters.replace(sha256=characters.open().sha256).assets()["tokenizer.json"]
    )
    spec["truncation"] = {"max_length": 2, "strategy": "LongestFirst", "stride": 0}
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec, indent=1), "utf-16")
    tokenizer = Subwords(tokenizer=str(tmp_path), newline="~").open()
    assert tokenizer.encode("ab\nc").tolist() == list(b"ab~c")
    assert tokenizer.decode(list(b"ab~c")) == "ab\nc"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not a tokenizer.json, a SentencePiece model or a tiktoken file"),
        (b"some words\n", "is not a tokenizer.json, a SentencePiece model or a tiktoken file"),
        (b'{"model": ', "is not a tokenizer that the tokenizers library reads"),
        (b'{"a": 0, "b": 1}', "is not a tokenizer that the tokenizers library reads"),
        (b"IQ== 0\nIg==\n", "vocabulary:2: is not a token in base64 and its rank"),
        (b"IQ== 0\n", "lacks a token for some bytes"),
    ],
)
def test_a_bad_tokenizer_is_explained(content, message, tmp_path):
    (tmp_path / "vocabulary").write_bytes(content)
    with pytest.raises(InputError, match=message):
        Subwords(tokenizer=str(tmp_path / "vocabulary")).open()


def test_what_cannot_be_reproduced_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"has none of tokenizer\.json"):
        Subwords(tokenizer=str(tmp_path)).open()
    (tmp_path / "spiece.model").write_bytes(sentencepiece_model(treat_whitespace_as_suffix=True))
    with pytest.raises(UnsupportedError, match="treat_whitespace_as_suffix"):
        Subwords(tokenizer=str(tmp_path)).open()


def test_text_that_is_not_utf8_is_named(tmp_path):
    (tmp_path / "a.txt").write_bytes("café au lait".encode("cp1252"))
    with pytest.raises(InputError, match=r"a\.txt: byte 3 is not UTF-8"):
        batch_of(tmp_path, "task.tokens=subwords")


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'seedbed\[text\]'"):
        Subwords().open()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("google-t5/t5-small", "spiece.model"),
        ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model"),
    ],
)
def test_published_sentencepiece_models(model, name):
    from huggingface_hub import hf_hub_download

    file, texts = hf_hub_download(model, name), [*PROSE.split("\n\n"), *AWKWARD]
    ours = Subwords(tokenizer=file).open().encode_all(texts)
    assert [x.tolist() for x in ours] == sentencepiece.SentencePieceProcessor(file).encode(texts)
