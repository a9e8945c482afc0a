"""Exports in the hands of someone who has neither Seedbed nor JAX."""

import contextlib
import csv
import datetime
import json
import re
import subprocess
import sys

import jax
import numpy as np
import onnxruntime
import pytest
import safetensors
from detectors import TINY_DETR, TINY_RETINANET, TINY_YOLO
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image
from rankers import TINY_DLRM, films, write_columns
from support import DOCS, TINY, run_cli
from untrained import untrained

import seedbed
from seedbed.data.transforms import CenterCrop
from seedbed.errors import InputError, RunError, SeedbedError
from seedbed.exports import served, stablehlo
from seedbed.exports.options import ExportOptions
from seedbed.task.standalone import images, tables

_SECTIONS = re.split(r"\n#+ ", (DOCS / "export.md").read_text())
SNIPPETS = {
    section.partition("\n")[0]: code
    for section in _SECTIONS
    for code in re.findall(r"```python\n(.*?)```", section, re.DOTALL)
}
_WITHOUT_SEEDBED = """
import importlib, sys
sys.modules.update(dict.fromkeys(["seedbed", "jax", "jaxlib", "flax", "pyarrow", "pydantic"]))
for snippet in sys.argv[1:]:
    importlib.invalidate_caches()
    exec(snippet, {})
"""
CLASSIFIER = ("digits", *TINY)


def photo(height=45, width=70):
    pixels = np.random.default_rng(height).integers(256, size=(9, 14, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((width, height))


def deployed(section, folder):
    """Runs the manual's code for saving the script, predicting and testing the worked example."""
    snippets = [SNIPPETS[x] for x in ("Running one without Seedbed", section, "The worked example")]
    command = [sys.executable, "-c", _WITHOUT_SEEDBED, *snippets]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def settings_of(run, **options):
    model = run._served(ExportOptions(**options))
    return json.loads(json.dumps(model.preprocessing | {"inputs": list(model.inputs)}))


def metadata(file):
    return onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map


@pytest.fixture(scope="module")
def classifier(made_once, trained):
    return made_once("classifier.onnx", lambda x: trained.export(x / "model.onnx")) / "model.onnx"


def _shop(rows, seed):
    columns = {name: x for name, x in films(rows, seed).items() if name not in ("stars", "verdict")}
    cycled = {
        "zip": ["007", "0420", "NA"],
        "member": ["True", "False"],
        "joined": ["31.12.2020", "13.01.2021"],
        "price": ["1,5", "20,25", ""],
        "at": ["1700000000", "1710000000", "1720003600"],
        "customer": ["Ada Secret", "Köln"],
    }
    return columns | {name: (x * rows)[:rows] for name, x in cycled.items()}


@pytest.fixture(scope="module")
def ranker(made_once):
    def train(folder):
        folder.mkdir()
        columns = "{label: liked, categorical: [joined], dates: [at], time: null, formats: %s}"
        settings = (*TINY_DLRM, "task.columns=" + columns % "{price: decimal_comma}")
        data = write_columns(folder / "shop.csv", _shop(120, 0))
        seedbed.train(*settings, data=data, out=folder / "run").export(folder / "model.onnx")

    return seedbed.load(made_once("standalone ranker", train) / "run")


def test_the_manuals_classifier_gives_predicts_result(classifier, trained, tmp_path):
    (tmp_path / "model.onnx").symlink_to(classifier)
    exif = Image.Exif()
    exif[0x0112] = 6  # It lies on its side.
    photo().save(tmp_path / "new.jpg", exif=exif)
    (expected,) = trained.predict(tmp_path / "new.jpg")
    assert deployed("A classifier", tmp_path) == [
        {"label": expected["label"], "score": pytest.approx(expected["score"], abs=1e-5)}
    ]


def test_the_manuals_detector_gives_predicts_results(tmp_path):
    run = untrained(tmp_path, *TINY_YOLO, "task.detections={min_score: 0, count: 3}")
    run.export(tmp_path / "model.onnx")
    photo().save(tmp_path / "new.jpg")
    expected = run.predict(tmp_path / "new.jpg")[0]["detections"]
    assert expected
    assert deployed("A detector", tmp_path) == [
        {"label": x["label"]} | {key: pytest.approx(x[key], abs=1e-3) for key in ("score", "bbox")}
        for x in expected
    ]


def test_the_manuals_ranker_gives_predicts_results(ranker, tmp_path):
    (tmp_path / "model.onnx").symlink_to(ranker.path.with_name("model.onnx"))
    expected = [
        x["score"] for x in ranker.predict(write_columns(tmp_path / "new.csv", _shop(9, 1)))
    ]
    assert len(set(expected)) == 9
    assert [x["score"] for x in deployed("A ranker", tmp_path)] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        (*CLASSIFIER, "task.eval_transforms=[center_crop]", "task.image.interpolation=area"),
        (*CLASSIFIER, "task.eval_transforms=[resize_and_crop]", "task.image.size=[9, 12]"),
        (*CLASSIFIER, "task.eval_transforms=[{type: resize_and_crop, odd_margin: round}]"),
        (*CLASSIFIER, "task.image={value_range: [0, 4095], fourth_band: ignored}"),
        (*TINY_RETINANET, "task.image.size=[30, 37]"),
        (*TINY_YOLO, "task.letterbox=false"),
        (*TINY_YOLO, "task.letterbox=true"),
        (*TINY_DETR, "task.shortest_side=17"),
    ],
    ids=lambda model: model[-1],
)
def test_the_image_script_prepares_what_predict_does(model, tmp_path):
    run = untrained(tmp_path, *model)
    pictures = [photo(*size) for size in ((45, 70), (33, 21), (5, 6), (2, 900), (64, 64))]
    pictures += [photo().convert(mode) for mode in ("L", "P")]
    pictures.append(Image.merge("RGBA", [*photo().split(), photo().convert("L")]))
    if run.config.task.image.value_range:
        pictures.append(Image.fromarray(np.asarray(photo().convert("L"), np.uint16) * 20))
    files = [tmp_path / f"{number}.png" for number in range(len(pictures))]
    for picture, file in zip(pictures, files, strict=True):
        picture.save(file)
    found, expected = images.prepare(files, settings_of(run)), run.prepare(files)
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], strict=True)


def test_the_image_script_follows_channels_first(trained):
    found = images.prepare([photo()], settings_of(trained, channels_first=True))
    np.testing.assert_array_equal(
        found["image"], np.moveaxis(trained.prepare(photo())["image"], 3, 1)
    )
    with pytest.raises(ValueError, match="holds float64"):
        images.prepare([np.asarray(photo()) / 255], settings_of(trained))


_TIMES = st.datetimes(datetime.datetime(1950, 1, 1), datetime.datetime(2090, 1, 1))
_CELLS = st.one_of(
    st.text("019aAfeE.,+- é\u0301|\"'", max_size=9),
    st.from_regex(r"\A[-+]?0?[0-9]{1,4}([.,][0-9]{0,3})?(e\+[01][0-9])?\Z"),
    st.sampled_from(["NA", "nan", "None", "TRUE", "false", "inf", "1e99", "0BadCafe", "?", None]),
    st.integers(-(2**40), 2**41),
    st.floats(-1e6, 1e6).map(lambda x: round(x, 2)),
    st.booleans(),
    _TIMES,
    st.builds(
        format,
        _TIMES,
        st.sampled_from(
            ["%F", "%F %T.%f", "%FT%H:%M+05:30", "%d.%m.%Y", "%m/%d/%Y %H:%M", "%Y%m%d"]
        ),
    ),
)


@pytest.fixture(scope="module")
def encoding(ranker):
    return settings_of(ranker)


@settings(max_examples=150, phases=[Phase.generate])
@given(cell=_CELLS)
def test_the_table_script_gives_predicts_codes_or_an_error(ranker, encoding, cell):
    row = {name: cells[0] for name, cells in _shop(1, 0).items()}
    for name in row:  # The cell goes into every column in which the script accepts it.
        with contextlib.suppress(ValueError):
            tables.prepare([row | {name: cell}], encoding)
            row[name] = cell
    found = tables.prepare([row], encoding)
    for key, expected in ranker.prepare([row]).items():  # This raises if `predict` refuses it.
        np.testing.assert_array_equal(found[key], expected, strict=True)


@pytest.mark.parametrize(
    "change", [{"noise": "inf"}, {"noise": "1e39"}, {"noise": "many"}, {"released": "soon"}]
)
def test_the_table_script_refuses_what_predict_does(ranker, encoding, change):
    row = {name: cells[0] for name, cells in _shop(1, 0).items()} | change
    with pytest.raises(SeedbedError):
        ranker.predict([row])
    with pytest.raises(ValueError, match=f"Column {next(iter(change))}: "):
        tables.prepare([row], encoding)


def test_a_prepared_table_is_encoded_and_guarded(tmp_path):
    shape = ("task.table_rows=[5]", "task.columns.prepared=true")
    with (tmp_path / "ids.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("label", "I1", "C1"), *[(n % 2, n, n % 5) for n in range(20)]])
    run = untrained(tmp_path, *TINY_DLRM, *shape, data=tmp_path / "ids.csv")
    rows = [{"I1": "-1", "C1": "4"}, {"I1": "0.5", "C1": "-1"}]
    found = tables.prepare(rows, settings_of(run))
    for name, expected in run.prepare(rows).items():
        np.testing.assert_array_equal(found[name], expected, strict=True)
    with pytest.raises(ValueError, match="no id below 5"):
        tables.prepare([{"I1": "1", "C1": "5"}], settings_of(run))

    session = onnxruntime.InferenceSession(run.export(tmp_path / "m.onnx"))
    numbers, codes = np.float32([[np.nan], [1], [-np.inf]]), np.uint32([[4], [5], [4]])
    (scores,) = session.run(None, {"numbers": numbers, "codes": codes})
    assert np.isnan(scores).tolist() == [False, True, True]


def test_pixels_that_were_normalised_give_nan(classifier, trained):
    (image,) = trained.prepare(photo())["image"]
    spoilt = image.copy()
    spoilt[3, 4, 1] = np.nan
    accepted = [image, 0 * image, 0 * image + 1, 0 * image + 255]
    refused = [image / 255, trained.config.task.image.normalise(image), image + 200, spoilt]
    for output in onnxruntime.InferenceSession(classifier).run(None, {"image": accepted + refused}):
        assert np.isfinite(output[:4]).all()
        assert np.isnan(output[4:]).all()
    preprocessing = json.loads(metadata(classifier)["preprocessing"])
    assert not {"mean", "std"} & preprocessing.keys()


def test_images_that_really_are_that_dark_are_not_refused(trained, tmp_path):
    (tmp_path / "dark").mkdir()
    Image.fromarray(np.asarray(photo()) // 128).save(tmp_path / "dark/0.png")
    file = trained.export(tmp_path / "m.onnx", data=tmp_path / "dark")
    inputs = trained.prepare(tmp_path / "dark")
    assert np.isfinite(onnxruntime.InferenceSession(file).run(["logits"], inputs)).all()
    assert json.loads(metadata(file)["refused"]) == ["A pixel is not a number from 0 to 255."]


def test_a_token_outside_the_vocabulary_gives_nan(tmp_path):
    model = "task.model={type: decoder, width: 8, depth: 1, heads: 2, mlp_width: 8}"
    tokens = ("task.tokens={type: ids, length: 4}", "task.vocabulary=7")
    run = untrained(tmp_path, "quick_gpt", model, *tokens)
    exported = jax.export.deserialize(run.export(tmp_path / "m.stablehlo").read_bytes())
    ids = np.int32([[1, 2, 3, 6], [1, 2, 3, 7], [1, -1, 3, 4]])
    bits = exported.call(tokens=ids, weights=np.ones((3, 4), np.float32))["bits_per_token"]
    assert np.isnan(bits).tolist() == [False, True, True]
    example = json.loads((tmp_path / "m.stablehlo.json").read_text())["example"]
    (expected,) = run.predict(example["raw"])
    assert example["outputs"]["bits_per_token"]["values"] == pytest.approx(
        [expected["bits_per_token"]], abs=1e-5
    )


def test_the_worked_example_holds_nothing_of_the_data(ranker, classifier, trained, tmp_path):
    content = ranker.path.with_name("model.onnx").read_bytes()
    assert not re.search(b"Ada Secret|Comedy|=T0-|31.12.2020", content)
    # An export that has never met the data makes the same example.
    elsewhere = seedbed.load(trained.export(tmp_path / "m.safetensors"))
    with safetensors.safe_open(elsewhere.export(tmp_path / "n.safetensors"), "numpy") as file:
        without_data = json.loads(file.metadata()["example"])
    example = json.loads(metadata(classifier)["example"])
    assert (example["raw"], example["inputs"]) == (without_data["raw"], without_data["inputs"])


def test_a_script_that_would_be_wrong_is_not_shipped(tmp_path, monkeypatch, caplog):
    run = untrained(tmp_path, *CLASSIFIER, "task.eval_transforms=[center_crop]")
    monkeypatch.setattr(CenterCrop, "__call__", lambda self, image, *_: image[::-1])
    with safetensors.safe_open(run.export(tmp_path / "m.safetensors"), "numpy") as file:
        assert "example" in file.metadata()
        assert "preprocess.py" not in file.metadata()
    assert "has no preprocess.py" in caplog.text


def test_the_check_uses_real_examples_where_there_are_some(trained, tmp_path, caplog, monkeypatch):
    trained.export(tmp_path / "m.stablehlo")
    assert "On 8 examples of the validation split, StableHLO agrees" in caplog.text
    moved = seedbed.load(trained.path, f"data.validation.path={tmp_path / 'gone'}")
    moved.export(tmp_path / "m.stablehlo")
    assert "On two made-up inputs" in caplog.text
    with pytest.raises(InputError):
        trained.export(tmp_path / "m.stablehlo", data=tmp_path / "gone")
    for name in ("cats", "dogs"):  # The model knows neither.
        (tmp_path / "pets" / name).mkdir(parents=True)
        photo(len(name) + ord(name[0])).save(tmp_path / "pets" / name / "0.png")
    trained.export(tmp_path / "m.stablehlo", data=tmp_path / "pets")
    assert "On 2 examples of the pets split" in caplog.text

    def off_by_a_little(run):
        return lambda inputs: {name: x + 1e-2 for name, x in run(inputs).items()}

    monkeypatch.setattr(stablehlo, "row_by_row", lambda x: off_by_a_little(served.row_by_row(x)))
    with pytest.raises(RunError, match="differ from the run's"):
        trained.export(tmp_path / "wrong.stablehlo")
    assert not list(tmp_path.glob("wrong*"))


def test_an_export_keeps_its_overrides_and_temperature(trained, tmp_path):
    changes = ("task.top_k=[2]", "--temperature", "3")
    run_cli("export", trained.path, "-o", tmp_path / "m.safetensors", *changes)
    exported = seedbed.load(tmp_path / "m.safetensors")
    assert (exported.temperature, exported.config.task.top_k) == (3, (2,))
    with safetensors.safe_open(exported.path, "numpy") as file:
        logits = json.loads(file.metadata()["example"])["outputs"]["logits"]["values"]
    (chart,) = trained.predictor.task.example_inputs()
    (cold,) = trained.predictor.rows(trained.predictor.examples_in(chart))
    np.testing.assert_allclose(logits, cold.predictions["logits"] / 3, atol=1e-5)
    with pytest.raises(InputError, match="does not read this"):
        seedbed.export(trained.path, tmp_path / "n.safetensors", "eval.batch_size=2")
    with pytest.raises(InputError, match="needs no check"):
        trained.export(tmp_path / "n.safetensors", data=tmp_path)
