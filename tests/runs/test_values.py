"""Arrays and tables give what the same content gives from a file."""

import csv

import numpy as np
import pytest
from PIL import Image
from rankers import TINY_DLRM, write_shop

import seedbed
from seedbed.data.in_memory import as_image, images_in, videos_in
from seedbed.errors import DataError, InputError
from seedbed.resolve.experiment import load_config


def test_arrays_give_what_their_files_do(trained, colours):
    files = [colours / "test/red/0.png", colours / "test/blue/0.png"]
    expected = [each["probabilities"] for each in trained.predict(files)]
    assert np.argmax(expected, 1).tolist() == [trained.labels.index(x) for x in ("red", "blue")]
    assert np.sum(expected, 1) == pytest.approx([1, 1])
    pictures = list(map(Image.open, files))
    arrays = list(map(np.asarray, pictures))
    for inputs in (
        pictures,
        arrays,
        np.stack(arrays),
        np.stack(arrays) / 255,
        np.stack(arrays).astype(np.float32),
        [arrays[0] / 255, arrays[1].astype(np.float16)],
        iter(files),
        np.array(list(map(str, files))),
    ):
        assert [each["probabilities"] for each in trained.predict(inputs)] == expected
    (only,) = seedbed.predict(trained.path, arrays[1])
    assert (only["index"], only["label"]) == (0, "blue")
    assert trained.predict([]) == trained.predict(np.zeros((0, 8, 8, 3), np.uint8)) == []
    assert np.array_equal(trained.prepare(files)["image"], trained.prepare(arrays)["image"])
    with pytest.raises(InputError, match=r"absent\.png cannot be read"):
        trained.prepare("absent.png")


def test_grey_and_transparent_arrays_become_rgb():
    assert as_image(np.full((2, 5), 7)).tolist() == np.full((2, 5, 3), 7).tolist()
    assert as_image(np.full((2, 5, 1), 7)).shape == (2, 5, 3)
    assert (as_image(np.zeros((2, 5, 4), np.uint8)) == 255).all()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.full((8, 8, 3), -0.5), "Input 0 has pixels from -0.5 to -0.5.*normalises them itself"),
        (np.full((8, 8, 3), np.nan), "Input 0 has pixels from nan"),
        (np.stack([np.ones((8, 8, 3)), np.full((8, 8, 3), 1.01)]), "Input 1 has floats up to 1.01"),
        (np.full((8, 8, 3), "a"), "pixels are numbers"),
        (np.full((8, 8, 3), 256), "from 0 to 255"),
        (np.ones((2, 3, 8, 8), np.uint8), r"Input 0 has the shape \(3, 8, 8\)"),
        ([np.ones((8, 8), np.uint8), None], "Input 1 is no array"),
        ([np.ones((8, 8), np.uint8), "a.png"], "not both"),
        ({"image": 1}, "Cannot predict for a dict"),
        (None, "Cannot predict for a NoneType"),
    ],
)
def test_what_is_no_image_is_named(trained, inputs, message):
    with pytest.raises(InputError, match=message):
        trained.predict(inputs)


def test_one_video_is_told_from_several():
    frames = np.arange(5, dtype=np.uint8)[:, None, None, None] * np.ones((6, 7, 3), np.uint8)
    forms = (frames, list(frames), [frames] * 2, frames[None])
    assert [len(videos_in(x)) for x in forms] == [1, 1, 2, 1]
    assert [x.max() for x in videos_in(frames).read(0)["video"].frames([1, 4])] == [1, 4]
    with pytest.raises(InputError, match="Input 0 is no video"):
        videos_in(frames[0])


def test_a_dark_image_has_the_range_of_its_batch_or_its_video():
    frames = np.array([1.0, 200.0])[:, None, None, None] * np.ones((6, 7, 3))
    assert images_in(frames).read(0)["image"].max() == 1
    assert images_in(frames[:1]).read(0)["image"].max() == 255
    for video in (frames, list(frames), frames / 255):
        assert [x.max() for x in videos_in(video).read(0)["video"].frames([0, 1])] == [1, 200]


def test_ids_and_bytes_are_sequences():
    config = load_config("quick_reformer", ["task.tokens={type: text, length: 4, offset: 2}"])

    def read(values):
        found = config.task.tokens.records_in(values)
        return [found.read(n)["tokens"].tolist() for n in range(len(found))]

    assert read(b"ab") == read([99, 100]) == read(np.array([[99, 100]])) == [[99, 100]]
    assert read([b"a", [5, 6]]) == [[99], [5, 6]]
    for bad in (b"abcde", [0.5], [-1], b""):
        with pytest.raises(InputError, match="is not one sequence of 1 to 4"):
            read(bad)


def test_tables_give_what_their_file_does(tmp_path):
    import pyarrow.csv

    file = write_shop(tmp_path / "shop.csv", rows=40)
    run = seedbed.train(*TINY_DLRM, data=file, out=tmp_path / "run", stop_at=2)
    expected = [each["score"] for each in run.predict(file)]
    table, rows = pyarrow.csv.read_csv(file), list(csv.DictReader(file.read_text().splitlines()))
    for inputs in (table, table.drop_columns("clicked").to_pydict(), rows):
        assert [each["score"] for each in run.predict(inputs)] == expected
    assert len(set(expected)) > 10
    assert np.array_equal(run.prepare(rows[3])["codes"], run.prepare(file)["codes"][3:4])
    with pytest.raises(DataError, match="index 1: column price: 'cheap' is not a number"):
        run.predict([rows[0], rows[1] | {"price": "cheap"}])
    with pytest.raises(DataError, match="city"):
        run.predict(table.drop_columns("city"))
    with pytest.raises(InputError, match="as a table"):
        run.predict(np.ones((2, 3)))
