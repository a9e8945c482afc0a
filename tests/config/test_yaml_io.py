import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import taking_less_than

from seedbed.config.yaml_io import dump_yaml, parse_yaml, read_yaml
from seedbed.errors import InputError

scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(10**12), 10**12)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.sampled_from(["no", "1e3", "007", "Null", "TRUE", "1_000", "<<", ".inf", "5%", "=", "1."])
)
keys = st.text(max_size=8) | st.sampled_from(["<<", "1", "null"])
trees = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=12
)


@given(trees)
def test_what_is_dumped_is_read_back(tree):
    assert parse_yaml(dump_yaml({"a": tree}), "f").tree == {"a": tree}


@given(st.text("ab:- \n[]{},&*!|>'\"#?%\t<1.e\x01"))
def test_any_text_parses_or_is_refused_by_name(text):
    try:
        place = parse_yaml(text, "f.yaml").place_of(())
    except InputError as error:
        place = str(error)
    assert place.startswith("f.yaml")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3e-4", 0.0003),
        ("1E+3", 1000.0),
        ("1_000", 1000),
        ("no", "no"),
        ("010", "010"),
        ("1:30", "1:30"),
        ("2024-01-01", "2024-01-01"),
        ("None", "None"),
        ("~", None),
        ("True", True),
        ("'3'", "3"),
    ],
)
def test_scalars(text, value):
    found = parse_yaml(f"a: {text}", "f").tree["a"]
    assert (found, type(found)) == (value, type(value))


def test_anchors_and_merges_are_copies():
    tree = parse_yaml("a: &x {p: 1, q: [2]}\nb: {<<: *x, p: 3}", "f").tree
    assert tree == {"a": {"p": 1, "q": [2]}, "b": {"p": 3, "q": [2]}}
    assert tree["a"]["q"] is not tree["b"]["q"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    (tmp_path / "f").write_bytes("# é\n\na:\n  b: ü\n".replace("\n", newline).encode(encoding))
    document = read_yaml(tmp_path / "f")
    assert document.tree == {"a": {"b": "ü"}}
    assert document.place_of(("a", "b")).endswith("f:4")


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 20)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BOMB.encode(), "more than the limit of 200,000 values"),
        (b"[" * 100_000, "deeper than the limit of 32"),
        (b"#" * (4 * 2**20 + 1), "limit of 4 MiB"),
        (b"a: &x [*x]", "no finished &x"),
        (b"a: 1\nb: !!python/object/apply:os.getcwd []", "f:2: the tag"),
        (b"a:\n\tb: 1", "f:2: .* not tabs"),
        (b"a: 1\n---\nb: 2", "f:2: a second document"),
        (b"a: caf\xc3\xa9\nb: caf\xe9", "f:2: is not UTF-8"),
    ],
    ids=["bomb", "depth", "size", "cycle", "tag", "tab", "documents", "mixed encodings"],
)
def test_refusals_are_quick_and_name_the_cause(tmp_path, content, message):
    (tmp_path / "f").write_bytes(content)
    with taking_less_than(2), pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "f")


@pytest.mark.parametrize(
    ("text", "cure"), [("```yaml\na: 1\n```", "Remove the ```"), ("a:\xa01\nb: 2", "no-break")]
)
def test_what_pasting_leaves_behind_is_named(text, cure):
    with pytest.raises(InputError, match=cure):
        parse_yaml(text, "run.yaml")
