import contextlib
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seedbed.data.discovery import discover
from seedbed.data.image_files import ImageFiles
from seedbed.data.soft_labels import read_soft_labels
from seedbed.data.source import Subset
from seedbed.errors import DataError, InputError

CLASSES = ("ant", "bee", "cat")
RAW_HEADER = (
    "annotator_id,trial_index,is_attn_check,true_category,chosen_category,true_label,chosen_label,"
    "correct_guess,cifar10_test_test_idx,image_filename,subcategory,reaction_time,time_elapsed"
)


def shares(file, *names):
    return (
        read_soft_labels(file, CLASSES).shares_for(ImageFiles("/", names, None)).toarray().tolist()
    )


def imagenet(*numbers):
    return [f"n01/ILSVRC2012_val_{number:08}.JPEG" for number in numbers]


def test_real_counts_from_one_and_skips_images_without_labels(tmp_path):
    (file := tmp_path / "real.json").write_text(json.dumps([[], [0, 2], [1]]))
    assert shares(file, *imagenet(3, 1, 2, 4)) == [[0, 1, 0], [0, 0, 0], [0.5, 0, 0.5], [0, 0, 0]]


def test_the_ratings_of_real_replace_its_lists_as_upstream(tmp_path):
    (tmp_path / "real.json").write_text(json.dumps([[0], [0, 2], [1], [2]]))
    questions = [(imagenet(n)[0][4:], label) for n, label in ((1, 0), (1, 1), (3, 0))]
    answers = np.eye(3)[[[2, 2, 1], [2, 0, 0]]]  # Two raters, with no, maybe or yes.
    np.savez(tmp_path / "raters.npz", tensor=answers, info=np.array(questions))
    found = shares(tmp_path / "raters.npz", *imagenet(1, 2, 3, 4))
    np.testing.assert_allclose(found, [[2 / 3, 1 / 3, 0], [0, 0, 0], [0, 1, 0], [0, 0, 1]])


def test_the_raw_votes_of_cifar_10h_match_by_name_or_number(tmp_path):
    votes = [(0, 1, "bee_s_07"), (2, -99999, "check"), (1, 1, "bee_s_07"), (2, 0, "cat_s_01")]
    lines = [f"0,0,0,a,b,0,{label},1,{number},{name}.png,x,1,1" for label, number, name in votes]
    (file := tmp_path / "cifar10h-raw.csv").write_text("\n".join([RAW_HEADER, *lines]))
    expected = [[0.5, 0.5, 0], [0, 0, 1]]
    assert shares(file, "bee/bee_s_07.png", "cat/cat_s_01.png") == expected
    assert shares(file, "test_00001", "test_00000") == expected


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_list_of_votes_matches_by_path(tmp_path, separator):
    text = "\ufeffBy,File Name,Label\r\na,ant\\0.png,ant\r\n\r\nb,ant/0.PNG,1\r\na,bee/0.png,bee"
    (file := tmp_path / "votes.csv").write_text(text.replace(",", separator))
    assert shares(file, "bee/0.png", "ant/0.png", "ant/1.png") == [
        [0, 1, 0],
        [0.5, 0.5, 0],
        [0] * 3,
    ]


def test_a_vote_may_name_its_image_from_any_folder_above(tmp_path):
    lines = ["file,label", "test/a/0.png,ant", "/data/test/a/1.png,bee", "cafe\u0301.png,cat"]
    (file := tmp_path / "votes.csv").write_text("\n".join(lines), "utf-8")
    source = ImageFiles("/data/test", ["a/0.png", "a/1.png", "a/caf\u00e9.png"], None)
    found = read_soft_labels(file, CLASSES).shares_for(source)
    np.testing.assert_array_equal(found.toarray(), np.eye(3))


def test_tfds_records_have_their_published_names(shared_data):
    source = discover(shared_data / "records" / "tfds_tfrecord")["test"].open()
    names = [Subset(source, np.array([2, 0])).published_name(n) for n in range(2)]
    assert names == ["test/cat/0000.jpg", "test/ship/0000.jpg"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npy", np.ones((2, 4)), r"needs counts or shares of shape \(images, 3\)"),
        ("a.npy", np.array([[1, 0, 0], [1, np.nan, 0]]), "row 1 has a value that is negative"),
        ("a.npy", np.array([[None] * 3]), "cannot be read as NumPy's format"),
        ("a.npy", np.ones((2, 3)), "ant/0.png and /bee/0.png have one name or number"),
        ("a.json", "[[0], [3]]", "item 1 is not a list of class ids from 0 to 2"),
        ("a.json", "[" * 100_000, "nests too deeply"),
        ("a.csv", "file,label\n0.png,bea", "a.csv:2: 'bea' is not a class .* Did you mean bee"),
        ("a.csv", "file,label\n0.png", "a.csv:2: lacks a file or a label"),
        ("a.csv", "file,label\n9.png,ant", "has labels for none of the split's images"),
        ("a.csv", "ant,bee\n1,2", "has no columns file and label"),
        ("a.zip", "", "is not a file of soft labels"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_faulty_file_is_named(tmp_path, name, content, message):
    file = tmp_path / name
    file.write_text(content) if isinstance(content, str) else np.save(file, content)
    with pytest.raises(DataError, match=message):
        shares(file, "ant/0.png", "bee/0.png")


cells = st.sampled_from(["", "0.png", "1", "ant", "-1", "9999", '"', "é"])
trees = st.recursive(st.integers(-1, 3) | st.none() | st.floats(), st.lists, max_leaves=6)


@given(st.lists(st.lists(cells, max_size=4).map(",".join), max_size=4), trees)
def test_any_file_gives_shares_or_a_message(tmp_path_factory, lines, tree):
    folder = tmp_path_factory.getbasetemp()
    (folder / "any.csv").write_text("\n".join(["file,label,cifar10_test_test_idx", *lines]))
    (folder / "any.json").write_text(json.dumps(tree))
    for file in (folder / "any.csv", folder / "any.json"):
        with contextlib.suppress(InputError):
            totals = np.sum(shares(file, "0.png", "1.png"), 1)
            assert set(totals.round(9)) in ({1}, {0, 1})
