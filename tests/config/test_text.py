from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from seedbed.config.text import decode
from seedbed.config.yaml_io import read_yaml
from seedbed.errors import InputError

FILE = Path("f")


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
@example("Ã©\x01×§", "utf-8")  # noqa: RUF001
@example("# coding: cp1252\né", "utf-8")
@example("+/v8", "utf-8")  # The byte-order mark of UTF-7.
def test_unicode_is_never_taken_for_another_encoding(text, encoding):
    assert decode(text.encode(encoding), FILE).text == text


@pytest.mark.parametrize("text", ["city,drink\nKöln,café\n", "é", "„Fuß“ 5 €", "±§½"])
def test_short_texts_in_cp1252(text):
    assert decode(text.encode("cp1252"), FILE) == (text, "cp1252")


def test_a_config_in_cp1252(tmp_path):
    (tmp_path / "run.yaml").write_bytes("name: Köln  # café\r\n".encode("cp1252"))
    assert read_yaml(tmp_path / "run.yaml").tree == {"name": "Köln"}


@pytest.mark.parametrize(
    ("raw", "place"),
    [
        (b"a\n\x81", "f:2"),
        (b"a\0b", "f"),
        (b"\x89PNG\r\n\x1a\n\x02", "f:1"),
        ("a\n".encode("utf-8-sig") + b"caf\xe9", "f:2"),
        ("Köln\ncafé".encode()[:-1], "f:2"),
        ("中文".encode("utf-16")[:-1], "f:1"),
    ],
    ids=["undefined", "nul", "binary", "marked", "cut utf-8", "cut utf-16"],
)
def test_binary_and_damaged_text_is_refused(raw, place):
    with pytest.raises(InputError, match=f"^{place}: is not UTF-8 text"):
        decode(raw, FILE)
