"""`export --format hf`, against the tensors that timm and Transformers have written.

benchmarks/hub_exports.py loads such folders in the libraries themselves.
"""

import json
import shutil

import numpy as np
import pytest
from corpora import TINY_GPT
from parity.named_weights import named_weights
from parity.test_backbones import CONVERTERS, STORED, classifier, publish_dinov2
from published_decoders import STORED as DECODERS
from published_decoders import publish
from rankers import TINY_DLRM
from safetensors.numpy import load_file
from support import HUB, TINY, run_cli
from untrained import untrained

import seedbed
from seedbed.errors import InputError, UnsupportedError
from seedbed.pretrained import Repository, open_weights
from seedbed.pretrained.models.timm_resnet import TimmResNet
from seedbed.pretrained.registry import hub_converters
from seedbed.task import TaskConfig

IMAGE = np.random.default_rng(0).integers(256, size=(20, 28, 3), dtype=np.uint8)
_PROTOCOL = ("digits", *TINY[2:], "task.image.size=16", "task.classes=null")


def written_back(folder):
    """Converts a published model and back, without building it."""
    published = open_weights(str(folder)).read({})
    task = TaskConfig.model_validate(published.task).to_tree()
    return next(filter(None, (x.export(task, published.arrays) for x in hub_converters())))


def assert_same_tensors(found, expected):
    found, expected = (
        {name: x for name, x in each.items() if "num_batches" not in name}
        for each in (found, expected)
    )
    assert sorted(found) == sorted(expected)
    for name, tensor in expected.items():
        np.testing.assert_allclose(found[name], tensor, atol=1e-6, err_msg=name, strict=True)


def read_json(file):
    return json.loads(file.read_text(encoding="utf-8"))


def test_every_model_of_timm_gets_its_own_names_and_shapes_back():
    for name, stored in STORED["timm_shapes"].items():
        converter = CONVERTERS[name]
        # Wide layers are made narrow, so that joining them takes no time.
        tensors = {
            key: np.zeros([x if x < 64 or "pos_" in key else 6 for x in shape], np.float32)
            for key, shape in stored["shapes"].items()
        }
        tensors |= {key: x[..., :6] for key, x in tensors.items() if "pos_" in key}
        tensors |= {key: np.repeat(x, 3, 0) for key, x in tensors.items() if ".qkv." in key}
        task = classifier(converter.backbones[name], stored["size"]).to_tree()
        found = converter.tensors_of(name, task, converter.convert(tensors))
        shapes = {key: x.shape for key, x in found.items() if "num_batches" not in key}
        assert shapes == {key: x.shape for key, x in tensors.items()}, name


@pytest.mark.parametrize("name", [*STORED["timm"], *STORED["timm_vits"]])
def test_timms_tensors_come_back_as_they_were(name):
    stored, converter = (STORED["timm"] | STORED["timm_vits"])[name], CONVERTERS[name]
    tensors = {key: named_weights(key, shape) for key, shape in stored["shapes"].items()}
    task = classifier(converter.backbones[name], 224).to_tree()
    arrays = converter.convert(tensors)
    files = converter.export(task, arrays)
    assert files.documents["config.json"]["architecture"] == name
    if "distilled" in name:  # Reading adds a token to its position, and joins the two biases.
        assert_same_tensors(converter.convert(files.tensors), arrays)
    else:
        assert_same_tensors(files.tensors, tensors)


@pytest.mark.parametrize(("file", "name"), [("basic", "resnet18"), ("se_d", "seresnet152d")])
def test_timms_resnets_come_back_as_they_were(file, name):
    stored, converter = load_file(HUB / f"timm_{file}.safetensors"), TimmResNet()
    tensors = {key: x.astype(np.float32) for key, x in stored.items()}
    arrays = converter.convert(tensors)
    task = classifier(converter.backbones[name], 32).replace(num_classes=len(tensors["fc.bias"]))
    files = converter.export(task.to_tree(), arrays)
    assert files.documents["config.json"]["architecture"] == name
    assert_same_tensors(files.tensors, tensors)


@pytest.mark.parametrize("name", ["resnet", "vit", "detr", *STORED["dinov2"], *DECODERS["tiny"]])
def test_transformers_models_come_back_as_they_were(name, tmp_path):
    folder = HUB / name
    if name in STORED["dinov2"]:
        publish_dinov2(STORED["dinov2"][name], folder := tmp_path)
    elif name in DECODERS["tiny"]:
        folder = publish(tmp_path / name, name)
    files = written_back(folder)
    shards = Repository(str(folder)).weight_files()
    expected = {key: x for shard in shards for key, x in load_file(shard).items()}
    expected |= {key: 0 * x for key, x in expected.items() if key.endswith("mask_token")}
    assert_same_tensors(files.tensors, expected)

    config, original = files.documents["config.json"], read_json(folder / "config.json")
    assert config["model_type"] == original["model_type"]
    (copy := tmp_path / "copy").mkdir()
    for file, document in files.documents.items():
        (copy / file).write_text(json.dumps(document))
    tasks = [TaskConfig.model_validate(open_weights(str(x)).task) for x in (copy, folder)]
    for key in ("backbone", "transformer", "classes", "image", "tokens"):
        assert getattr(tasks[0], key, None) == getattr(tasks[1], key, None)
    if hasattr(tasks[0], "eval_transforms"):
        np.testing.assert_array_equal(*(x.eval_transforms[0](IMAGE, x.image, None) for x in tasks))


def test_a_classifier_keeps_its_order_of_classes_and_its_temperature(tmp_path, caplog):
    model = ("task.backbone={type: resnet, blocks: [1, 1], width: 4}", "task.num_classes=12")
    crop = "task.eval_transforms=[{type: resize_and_crop, filter: bicubic}]"
    run = untrained(tmp_path, *_PROTOCOL, *model, crop, "task.label_offset=1")
    folder = tmp_path / "hub"
    run_cli("export", run.path, "--format", "hf", "-o", folder, "--temperature", 2)
    (found,), (expected,) = seedbed.predict(folder, IMAGE), run.with_temperature(2).predict(IMAGE)
    assert found["probabilities"][:10] == pytest.approx(expected["probabilities"], abs=1e-6)
    assert read_json(folder / "config.json")["id2label"]["11"] == "LABEL_11"
    example = read_json(folder / "seedbed.json")["example"]
    assert example["inputs"]["pixel_values"]["shape"] == [1, 3, 16, 16]
    assert "no resizing exactly like" not in caplog.text

    for other in ("center_crop", "{type: resize_and_crop, odd_margin: round}"):
        caplog.clear()
        seedbed.export(run.path, folder, f"task.eval_transforms=[{other}]", format="hf")
        assert "no resizing exactly like" in caplog.text


def test_a_language_model_has_its_adapters_merged_and_its_tokenizer(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    (book := tmp_path / "book.txt").write_text("Once upon a time there was a seed.\n" * 200)
    settings = ("task.lora={rank: 2}", "task.tokens={type: subwords, length: 16}")
    run = untrained(tmp_path, "quick_gpt", *TINY_GPT, *settings, data=book)
    assert any("adapter" in path for path in run.predictor.weights.params)
    folder = run.export(tmp_path / "hub", "hf")

    tokens, text = run.config.task.tokens, "Once there was a seed."
    theirs = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    (encoded,) = (theirs.compile() if hasattr(theirs, "compile") else theirs).encode_batch([text])
    assert list(encoded.ids) == [tokens.start_id, *tokens.prompt(text)]
    assert read_json(folder / "config.json")["eos_token_id"] == tokens.stop_tokens[0]
    (found,), (expected,) = seedbed.predict(folder, [text.encode()]), run.predict([text.encode()])
    assert found == pytest.approx(expected, abs=1e-4)

    seedbed.load(HUB / "vit").export(folder, "hf")
    assert {file.name for file in folder.iterdir()} == {
        *("config.json", "model.safetensors", "preprocessor_config.json", "seedbed.json")
    }


def test_a_chat_template_is_kept_and_nothing_that_names_code(tmp_path):
    pytest.importorskip("tokenizers")
    folder = publish(tmp_path / "model", "llama3")
    vocabulary = {x: n for n, x in enumerate("u^$abcdefgh")}
    tokenizer = {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | {"post_processor": None}))
    settings = {"chat_template": "{{ messages }}", "auto_map": {"AutoTokenizer": "theirs.Class"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    written = written_back(folder).documents["tokenizer_config.json"]
    assert written["chat_template"] == "{{ messages }}"
    assert not {"auto_map", "bos_token"} & written.keys()


def test_a_detr_keeps_its_detections(tmp_path):
    run = seedbed.load(HUB / "detr")
    assert seedbed.predict(run.export(tmp_path / "hub", "hf"), IMAGE) == run.predict(IMAGE)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (TINY_DLRM, "Neither timm nor Transformers"),
        ((*_PROTOCOL, "task.heteroscedastic={factors: 2}"), "Neither timm nor Transformers"),
        (
            (*_PROTOCOL, "task.backbone={type: resnet, blocks: [1], width: 4, stem: small}"),
            r'is \(3, 3, 3, 4\), not .* task\.backbone\.stem="small"',
        ),
        (
            (*_PROTOCOL, "task.backbone={type: resnet, blocks: [1], width: 4, activation: swish}"),
            r'outputs are not the run\'s.* task\.backbone\.activation="swish"',
        ),
    ],
)
def test_a_model_that_the_libraries_lack_is_refused(model, message, tmp_path):
    with pytest.raises(UnsupportedError, match=message):
        untrained(tmp_path, *model).export(tmp_path / "hub", "hf")
    assert not (tmp_path / "hub").exists()


def test_someone_elses_model_is_not_replaced(tmp_path):
    folder = shutil.copytree(HUB / "vit", tmp_path / "vit")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    with pytest.raises(InputError, match=r"model\.safetensors: already exists"):
        seedbed.export(folder, folder, format="hf")
    assert {file: file.read_bytes() for file in folder.iterdir()} == before

    (clone := tmp_path / "clone").mkdir()
    (clone / "README.md").write_text("A model card.")
    for _ in ("written", "replaced"):
        seedbed.export(folder, clone, format="hf")
    assert (clone / "README.md").read_text() == "A model card."
