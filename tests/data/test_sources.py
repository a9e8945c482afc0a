import csv
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_class_folders

from seedbed.data.digits import Digits
from seedbed.data.discovery import discover
from seedbed.data.holdout import hold_out_by_name
from seedbed.data.image_folder import ImageFolder
from seedbed.data.image_list import ImageList
from seedbed.errors import DataError, InputError

LISTED = [("red/0.png", "red"), ("blue/1.png", "blue")]


def contents(source):
    return [(source.key(index), source.labels[index]) for index in range(len(source))]


@pytest.fixture
def root(tmp_path):
    return write_class_folders(tmp_path / "photos", 2)


def listed(root, text, encoding="utf-8", **settings):
    (root / "list.csv").write_bytes(text.encode(encoding))
    return ImageList(path=str(root / "list.csv"), **settings).open()


def test_a_class_folder_as_people_keep_one(root, caplog):
    (root / "red" / "trip").mkdir()
    for name in ("trip/a.JPG", "no_suffix", "._0.png"):
        shutil.copy(root / "red" / "0.png", root / "red" / name)
    for name in ("red/notes.txt", "red/Thumbs.db", ".DS_Store", "README"):
        (root / name).write_text("not a picture")
    (root / "red" / "loop").symlink_to(root / "red")
    (root / "empty").mkdir()
    shutil.copytree(root / "blue", root / "__MACOSX")
    source = ImageFolder(path=str(root)).open()
    reds = [key for key, label in contents(source) if label == "red"]
    assert reds == ["red/0.png", "red/1.png", "red/no_suffix", "red/trip/a.JPG"]
    assert set(source.labels) == {"red", "green", "blue"}
    assert "README, empty/, red/notes.txt." in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nred/0.png,red\nblue/1.png,blue",
        "\ufeffFile Name;CLASS\r\nred\\0.png;red\r\n;\r\n\r\nblue\\1.png;blue\r\n",
        "label\tnote\tpath\rred\ta, b\tred/0.png\rblue\t\tblue/1.png\r",
        'sep=,\nMy photos,,\n\n,image,label\n0, "red/0.png" , red \n1,blue/1.png,blue,,\n',
        "red/0.png,red\nblue/1.png,blue\n",
        "\nred/0.png,red\nblue/1.png,blue\n",
        "red/0.png red\nblue/1.png blue\n",
    ],
)
def test_a_list_as_people_save_one(root, text):
    assert contents(listed(root, text)) == LISTED


def test_a_list_in_cp1252(root):
    text = "file;label\nred/0.png;Köln\nblue/1.png;café €\n"
    assert listed(root, text, "cp1252").labels == ["Köln", "café €"]


def test_a_list_in_utf16_with_its_own_columns(root):
    text = "Bild\tArt\nred/0.png\tred\nblue/1.png\tblue\n"
    assert contents(listed(root, text, "utf-16", file_column="bild", label_column="art")) == LISTED


@given(
    st.lists(st.text("ab,;|\t\"' é", min_size=1).filter(lambda s: s == s.strip()), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_labels_stay_text(colours, tmp_path_factory, labels, separator):
    path = tmp_path_factory.mktemp("list") / "list.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [("file", "label"), *(("red/0.png", label) for label in labels)]
        csv.writer(file, delimiter=separator).writerows(rows)
    assert ImageList(path=str(path), root=str(colours / "train")).open().labels == labels


def test_a_spreadsheets_decimals_are_whole_labels(root):
    assert listed(root, "file,label\nred/0.png,3.0\nred/1.png,3").labels == ["3", "3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\nred/0.png,red", "found no header"),
        ("file,label,label\nred/0.png,a,b", "found no header"),
        ("file,label\n", "has no rows"),
        ("file,label\n\nred/0.png,\n", "list.csv:3: has no label"),
        ("file,label\nred/0.png,dark,red\n", "list.csv:2: has 3 cells"),
        ("file,label\nred/0.png,red\nred/9.png,red", r"list.csv:3: there is no file .*9\.png"),
        ('file,label\nred/0.png,"red\nred/1.png,red\n', "list.csv:2: .* quote"),
        ("file,label,split\nred/0.png,red,new", "list.csv:2: the split is 'new'"),
        ("file,label\nred/0.png,caf\x81", "list.csv:2: is not UTF-8"),
    ],
)
def test_a_bad_list_is_named_by_line(root, text, message):
    with pytest.raises(InputError, match=message):
        listed(root, text, "latin-1")


def test_a_repeated_header_is_no_image(root):
    text = "file,label\nred/0.png,red\nfile,label\nblue/1.png,blue"
    assert contents(listed(root, text)) == LISTED


def sizes(path):
    return {name: len(source.open()) for name, source in discover(path).items()}


def test_discovers_split_folders_in_any_spelling(tmp_path):
    for name, count in {"Train": 3, "valid": 2, "TEST": 1}.items():
        write_class_folders(tmp_path / name, count)
    assert sizes(tmp_path) == {"train": 9, "validation": 6, "test": 3}
    assert sizes(tmp_path / "valid") == {"": 6}
    write_class_folders(tmp_path / "val", 1)
    with pytest.raises(DataError, match="val and valid could each be"):
        discover(tmp_path)


def test_what_discovery_passes_over_is_named(tmp_path, caplog):
    write_class_folders(tmp_path / "train", 2)
    write_class_folders(tmp_path / "more", 1)
    with pytest.raises(DataError, match="train/ could be a split, or a class beside more/"):
        discover(tmp_path)
    write_class_folders(tmp_path / "test", 1)
    assert sizes(tmp_path) == {"train": 6, "test": 3}
    assert "more/: left out, as it is not named like a split" in caplog.text
    (tmp_path / "train.txt").write_text("red/0.png\n")
    assert sizes(tmp_path) == {"train": 6, "test": 3}
    assert "So the folder train is used" in caplog.text


def test_a_class_may_be_called_train(root):
    (root / "red").rename(root / "train")
    assert sizes(root) == {"": 6}


def test_discovers_a_contests_layout(root, caplog):
    (root / "red").rename(root / "train")
    (root / "blue").rename(root / "test")
    (root / "train.csv").write_text("image,label\n0.png,a\n1.png,b\n")
    (root / "test.csv").write_text("image\n0.png\n")
    assert sizes(root) == {"train": 2}
    assert "The test split is left out" in caplog.text


def test_discovers_a_split_column(root):
    rows = "red/0.png,r,train\nred/1.png,r,Val\nblue/0.png,b,train\n"
    (root / "labels.csv").write_text(f"file,label,split\n{rows}")
    assert sizes(root) == sizes(root / "labels.csv") == {"train": 2, "validation": 1}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nothing", "no such file or folder. Expected"),
        ("a.zip", "Unpack"),
        ("red", "Expected class"),
    ],
)
def test_paths_that_hold_no_data(root, name, message):
    (root / "a.zip").touch()
    with pytest.raises(DataError, match=message):
        discover(root / name)


def test_the_held_out_part_is_stratified_and_moves_with_the_data(tmp_path):
    root = write_class_folders(tmp_path / "a", 20)
    rest, held = hold_out_by_name(ImageFolder(path=str(root)).open(), 0.1)
    assert sorted(held.labels) == ["blue", "blue", "green", "green", "red", "red"]
    assert len({*contents(rest), *contents(held)}) == len(rest) + len(held) == 60
    moved = ImageFolder(path=str(root.rename(tmp_path / "b"))).open()
    assert contents(hold_out_by_name(moved, 0.1)[1]) == contents(held)


def test_the_digits_splits_share_nothing():
    keys = [
        key
        for split in ("train", "validation", "test")
        for key, _ in contents(Digits(split=split).open())
    ]
    assert len(keys) == len(set(keys)) == 1797
