"""Text and token ids keep their holdout through edits, and are read as a user expects."""

import shutil

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image
from record_files import example, framed

import seedbed
from seedbed.data import SourceConfig
from seedbed.data.sequences.documents import Documents
from seedbed.errors import DataError, InputError
from seedbed.resolve.experiment import resolve

TINY = (
    "task.model={type: transformer, width: 8, depth: 1, heads: 1, mlp_width: 8}",
    *("task.tokens.length=64", "train.steps=2", "eval.every=null", "checkpoint.every=null"),
    "log.tensorboard=false",
)


def lines(count, seed=0):
    """No two of these lines have 16 bytes in a row in common."""
    rng = np.random.default_rng(seed)
    return [rng.bytes(rng.integers(10, 40)).hex().encode() + b"\n" for _ in range(count)]


def write(folder, documents):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in documents.items():
        (folder / name).write_bytes(b"".join(content))
    return folder


def windows(source):
    records = (source.read(index) for index in range(len(source)))
    return [bytes(x["bytes"] if "bytes" in x else x["tokens"].astype(np.uint8)) for x in records]


def phrases(source):
    return {x[n : n + 16] for x in windows(source) for n in range(len(x) - 15)}


def parts(data, *overrides):
    splits = resolve("quick_reformer", overrides, data)[1]
    return splits["train"], splits["validation"]


def train(data, out, *overrides):
    return seedbed.train("quick_reformer", *TINY, *overrides, data=data, out=out)


class _Book(tuple):
    def __repr__(self):  # Hypothesis prints its arguments.
        return "book"


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    """A run on one long text, the text's folder and lines, and the phrases that it trained on."""
    root, text = tmp_path_factory.mktemp("book"), lines(600)
    folder = write(root / "data", {"0.txt": text})
    trained, _ = parts(folder, *TINY)
    return _Book((train(folder, root / "run"), folder, text, phrases(trained)))


def held_out_by(run):
    return seedbed.load(run.path).evaluator("validation").source


EDITS = ("insert", "delete", "swap", "repeat", "split", "join", "rename")


@settings(max_examples=15, phases=[Phase.generate])  # Shrinking would take minutes.
@given(st.lists(st.tuples(st.sampled_from(EDITS), st.integers(0, 10**6)), min_size=1, max_size=4))
def test_no_edit_puts_trained_text_into_the_held_out_part(book, edits):
    run, folder, text, trained = book
    documents = [list(text)]
    for edit, seed in edits:
        rng = np.random.default_rng(seed)
        document = max(documents, key=len)
        first, second = rng.integers(len(document), size=2)
        if edit == "insert":
            document.insert(first, lines(1, seed + 1)[0])
        elif edit == "delete":
            del document[first]
        elif edit == "swap":
            document[first], document[second] = document[second], document[first]
        elif edit == "repeat":
            document[second:second] = document[first : first + 20]
        elif edit == "split":
            documents.append(document[first:])
            del document[first:]
        elif edit == "join":
            documents = [[line for each in reversed(documents) for line in each]]
        else:
            documents.reverse()
    shutil.rmtree(folder)
    write(folder, {f"{edits[0][1]}_{n}.txt": each for n, each in enumerate(documents)})
    held = phrases(held_out_by(run))
    assert len(held) > 0
    assert len(held & trained) == 0


def test_one_inserted_byte_leaves_the_held_out_text_as_it_was(book):
    run, folder, text, _ = book
    shutil.rmtree(folder)
    write(folder, {"0.txt": text})
    before = windows(held_out_by(run))
    middle = next(n for n in range(300, 600) if text[n][:16] not in b"".join(before))
    write(folder, {"0.txt": [*text[:middle], b"#", *text[middle:]]})
    assert windows(held_out_by(run)) == before


def test_the_held_out_text_is_whole_lines_whatever_the_window_length(tmp_path):
    text = lines(6000)
    folder = write(tmp_path, {"book.txt": text})
    trained, held = parts(folder)
    held_text = b"".join(windows(held))
    assert held_text == b"".join(windows(parts(folder, "task.tokens.length=100")[1]))
    assert sorted((held_text + b"".join(windows(trained))).splitlines(True)) == sorted(text)
    assert 0.06 < len(held_text) / sum(map(len, text)) < 0.14
    assert sum(map(len, windows(trained))) > 0.96 * 3072 * len(trained)


def test_a_text_shorter_than_one_window_holds_something_out(tmp_path):
    trained, held = parts(write(tmp_path, {"note.txt": lines(50)}))
    assert 0 < len(phrases(held)) < len(phrases(trained))


def test_each_of_many_documents_stays_on_one_side_with_its_copies(tmp_path):
    documents = {f"{n}_{copy}.txt": lines(20, n) for n in range(30) for copy in "ab"}
    trained, held = parts(write(tmp_path, documents), "task.tokens.length=64")
    assert not phrases(trained) & phrases(held)
    names = [{x.key(n).split(":")[0] for n in range(len(x))} for x in (trained, held)]
    assert not names[0] & names[1]
    assert 4 <= len(names[1]) <= 8


def test_a_text_that_repeats_itself_at_another_offset_keeps_both_copies_on_one_side(tmp_path):
    text = lines(800)
    folder = write(tmp_path, {"book.txt": [*text, b"Once more.\n", *text]})
    trained, held = parts(folder, "task.tokens.length=64")
    assert not phrases(trained) & phrases(held)


def test_a_licence_in_every_file_does_not_tie_the_corpus_together(tmp_path):
    licence = lines(20, seed=99)
    documents = {f"{n}.txt": licence + lines(60, n) for n in range(40)}
    trained, held = parts(write(tmp_path, documents), "task.tokens.length=64")
    assert 0.04 < len(held) / len(trained) < 0.25
    assert not set(trained.units().digests()) & set(held.units().digests())


def test_group_by_is_a_pattern_over_the_names_of_the_documents(tmp_path):
    documents = {f"author{n % 10}_{n}.txt": lines(8, n) for n in range(50)}
    sides = parts(write(tmp_path, documents), r"data.group_by='author(\d)'")
    trained, held = ({side.key(n)[:7] for n in range(len(side))} for side in sides)
    assert (len(trained), len(held), trained & held) == (9, 1, set())


@pytest.mark.parametrize("kind", ["arrays", "records"])
def test_equal_rows_of_ids_stay_on_one_side(tmp_path, kind):
    rows = np.random.default_rng(0).integers(256, size=(60, 40))
    if kind == "arrays":
        np.save(tmp_path / "a.npy", rows.astype(np.uint8))
        np.save(tmp_path / "b.npy", rows.astype(">i4"))
    else:
        (tmp_path / "ids").write_bytes(framed([example({"targets": x}) for x in rows.tolist() * 2]))
    trained, held = parts(tmp_path)
    assert (len(trained), len(held)) == (108, 12)
    assert not set(windows(trained)) & set(windows(held))


def test_equal_unlabelled_images_stay_on_one_side(tmp_path):
    for n in range(80):
        Image.new("L", (2, 2), n % 40).save(tmp_path / f"{n}.png")
    trained, held = ({x.read(n)["image"].max() for n in range(len(x))} for x in parts(tmp_path))
    assert (len(trained), len(held)) == (36, 4)


def test_overlap_counts_the_windows_that_repeat_training_text(tmp_path):
    text, fresh = lines(400), lines(100, seed=1)
    folder = write(tmp_path / "data", {"train.txt": text, "val.txt": fresh})
    write(folder, {"test.txt": fresh + text[100:200]})
    run = train(folder, tmp_path / "run")
    assert run.evaluate(split="validation")[0]["overlap"] == 0
    (scores,) = run.evaluate(split="test")
    assert 0.4 < scores["overlap"] / scores["total"] < 0.55


def test_padding_is_no_overlap(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("train", "val"):
        is_padding = np.arange(1024) >= rng.integers(200, 220, (50, 1))
        np.save(tmp_path / name, np.where(is_padding, 0, rng.integers(1, 99, (50, 1024))))
    trained, scored = parts(tmp_path)
    assert not set(trained.units().digests()) & set(scored.units().digests())


@pytest.mark.parametrize("holdout", [0, 0.1])
@pytest.mark.parametrize("name", ["book.txt", "ids.npy"])
def test_a_resume_notices_an_edit_that_keeps_the_size(tmp_path, name, holdout):
    def save(text):
        if name == "book.txt":
            (tmp_path / name).write_bytes(text)
        else:
            np.save(tmp_path / name, np.frombuffer(text, np.uint8))

    overrides = (f"data.holdout={holdout}", "checkpoint.best=null")
    save(text := b"".join(lines(100)))
    train(tmp_path / name, tmp_path / "run", *overrides)
    save(text[:900] + text[900:1800].replace(b"a", b"b") + text[1800:])
    with pytest.raises(InputError, match=r"data\.train"):
        train(tmp_path / name, tmp_path / "run", *overrides)


class Weighted(SourceConfig):
    """A user's own documents, with weights."""

    weight: float = 1

    def open(self):
        return _Weighted(self.weight)


class _Weighted(Documents):
    lengths, vocabulary = np.array([5000]), 9

    def __init__(self, weight):
        self._ids, self._weight = np.random.default_rng(0).integers(9, size=5000), weight

    def span(self, index, start, stop):
        return {"tokens": self._ids[start:stop], "weights": np.full(stop - start, self._weight)}


def test_a_users_documents_are_known_by_their_ids_and_weights():
    def fingerprint(weight):
        source = f"data={{train: {{type: '{__name__}:Weighted', weight: {weight}}}, holdout: 0.1}}"
        splits = resolve("quick_reformer", [source, "task.tokens=ids"], None)[1]
        return splits["train"].content_fingerprint()

    assert fingerprint(1) == fingerprint(1) != fingerprint(2)


def test_many_text_files_and_a_picture_store_a_small_config_and_resume(tmp_path, caplog):
    folder = write(tmp_path / "data", {f"{n}.txt": [lines(1, n)[0][:60]] for n in range(500)})
    Image.new("RGB", (2, 2)).save(folder / "cover.jpg")
    run = train(folder, tmp_path / "run")
    assert (tmp_path / "run" / "config.yaml").stat().st_size < 4000
    assert "cover.jpg" in caplog.text
    assert run.config.data.train_examples + len(held_out_by(run)) == 500
    (folder / "later.bin").write_bytes(bytes(100))
    train(folder, tmp_path / "run")
    assert "Already finished" in caplog.text


def test_many_loose_files_of_a_split_are_stored_as_one_pattern(tmp_path):
    names = [f"{n}_{split}.txt" for n in range(150) for split in ("train", "val")]
    write(tmp_path, {name: lines(1, n) for n, name in enumerate(names)})
    experiment, splits = resolve("quick_reformer", [], tmp_path)
    assert experiment.data.train.files == (str(tmp_path / "*_train.txt"),)
    assert (len(splits["train"]), len(splits["validation"])) == (150, 150)


def test_a_run_inside_the_data_folder_is_not_read_as_text(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(write(tmp_path, {f"{n}.txt": lines(10, n) for n in range(20)}))
    run = train(".", "runs/quick_reformer")
    sides = (run.evaluator("train").source, held_out_by(run))
    keys = [side.key(n) for side in sides for n in range(len(side))]
    assert {key.split(":")[0] for key in keys} == {f"{n}.txt" for n in range(20)}
    train(".", "runs/quick_reformer")
    assert "Already finished" in caplog.text


def test_a_folder_of_runs_does_not_change_which_files_are_splits(book, tmp_path):
    write(tmp_path, {name: lines(50) for name in ("train.txt", "README", "LICENSE")})
    before = resolve("quick_reformer", [], tmp_path)[0].data
    shutil.copytree(book[0].path, tmp_path / "runs" / "quick_reformer")
    assert resolve("quick_reformer", [], tmp_path)[0].data == before


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_wide_encodings_are_read_as_utf8(tmp_path, encoding):
    text = "Déjà vu 🙂\n" * 3
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    splits = resolve("quick_reformer", ["data.holdout=0", "task.tokens.length=7"], tmp_path)[1]
    assert b"".join(windows(splits["train"])) == text.encode()


def test_a_folder_whose_text_is_gone_is_refused(tmp_path):
    experiment, _ = resolve("quick_reformer", [], write(tmp_path, {"a.txt": lines(50)}))
    (tmp_path / "a.txt").write_bytes(bytes(10))
    with pytest.raises(DataError, match="holds no text file"):
        experiment.data.train.open()


def test_a_book_with_a_cover_is_text(tmp_path):
    Image.new("RGB", (2, 2)).save(write(tmp_path, {"book.txt": lines(50)}) / "cover.jpg")
    assert resolve("quick_reformer", [], tmp_path)[0].task.tokens.type_name() == "text"


def test_a_class_of_pictures_called_train_is_no_split(tmp_path):
    for n in range(12):
        (folder := tmp_path / ("bus", "car", "train")[n % 3]).mkdir(exist_ok=True)
        Image.new("L", (2, 2), n).save(folder / f"{n}.png")
    assert sum(map(len, parts(tmp_path))) == 12


def test_the_quick_recipe_keeps_its_best_checkpoint(tmp_path):
    experiment, _ = resolve("quick_reformer", [], write(tmp_path, {"a.txt": lines(50)}))
    assert (experiment.checkpoint.best, experiment.eval.every) == ("bits_per_token", "10%")


def test_numbered_arrays_with_one_missing_are_refused(tmp_path):
    for n in (0, 2):
        np.save(tmp_path / f"ids-0000{n}-of-00003.npy", np.arange(9) + n)
    with pytest.raises(DataError, match="shards"):
        resolve("quick_reformer", [], tmp_path)
