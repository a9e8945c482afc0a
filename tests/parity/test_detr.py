"""DETR against Transformers. make_detr_reference.py wrote the numbers."""

import os

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file
from support import HUB, reference

import seedbed
from seedbed.errors import InputError
from seedbed.nn import Blueprint, Mode
from seedbed.pretrained import open_weights
from seedbed.pretrained.models.transformers_detr import TransformersDetr
from seedbed.task import TaskConfig
from seedbed.tasks.detection import boxes

STORED = reference("detr")
YX = [1, 0, 3, 2]


def write_photo(folder, height, width):
    rng = np.random.default_rng(0)
    blocks = rng.integers(0, 200, (10, 10, 3)).repeat(40, 0).repeat(40, 1)[:height, :width]
    pixels = (blocks + rng.integers(0, 56, blocks.shape)).astype(np.uint8)
    Image.fromarray(pixels).save(folder / "photo.png")
    return folder / "photo.png"


def check_outputs(run, file, expected, tolerance):
    task = run.predictor.task
    example = task.example(lambda _: task.read_input(file), 0, None, training=False)
    batch = {name: x[None] for name, x in example.items()}
    logits, centred = jax.jit(task.forward)(run.model, batch, Mode(False, None, None)).found
    theirs = np.roll(expected["logits"], 1, -1)
    np.testing.assert_allclose(logits[0, -1, :10], theirs, atol=tolerance, rtol=0)
    np.testing.assert_allclose(centred[0, -1][:, YX], expected["centred"], atol=tolerance, rtol=0)


@pytest.fixture(scope="module")
def tiny():
    return seedbed.load(HUB / "detr")


@pytest.mark.parametrize("size", STORED["tiny"])
def test_a_photo_in_a_padded_frame_gets_the_outputs_that_it_has_alone(size, tiny, tmp_path):
    file = write_photo(tmp_path, *map(int, size.split("x")))
    check_outputs(tiny, file, STORED["tiny"][size], 1e-4)


def test_each_query_is_reported_with_its_best_class_that_has_a_name(tiny, tmp_path):
    expected = STORED["tiny"]["57x90"]
    named = {1: "cat", 3: "Sea lion", 4: "dog"}
    scores = np.asarray(jax.nn.softmax(np.array(expected["logits"])))[:, list(named)]
    order = np.argsort(-scores.max(1))
    ids = np.array(list(named))[scores.argmax(1)][order]
    corners = np.clip(expected["boxes"], 0, [90, 57] * 2)[order]

    (result,) = tiny.predict(write_photo(tmp_path, 57, 90))
    found = result["detections"]
    assert [(x["category_id"], x["label"]) for x in found] == [(n, named[n]) for n in ids]
    np.testing.assert_allclose([x["score"] for x in found], scores.max(1)[order], atol=1e-4)
    bboxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    np.testing.assert_allclose([x["bbox"] for x in found], bboxes, atol=1e-2)


def padded_batch(config):
    extents = np.array(STORED["extents"], np.int32)
    pixels = np.random.default_rng(0).normal(size=(3, *config.image.size, 3))
    batch = {"classes": np.zeros((3, 5), np.int32), "boxes": np.zeros((3, 5, 4), np.float32)}
    for row, (labels, centred) in enumerate(STORED["objects"]):
        pixels[row, extents[row, 0] :] = pixels[row, :, extents[row, 1] :] = 0
        corners = boxes.from_centred(jax.numpy.array(centred).reshape(-1, 4)[:, YX])
        batch["classes"][row, : len(labels)] = np.add(labels, 1)
        batch["boxes"][row, : len(labels)] = corners * np.tile(extents[row], 2)
    image = np.float32(255 * (pixels * config.image.std + config.image.mean))
    return batch | {
        "image": image,
        "extent": extents,
        "id": np.arange(3),
        "valid": np.ones(3, bool),
    }


@pytest.mark.parametrize("kind", ["original", "transformers"])
def test_the_loss_and_gradients_of_a_padded_batch_with_auxiliary_losses(kind):
    stored = open_weights(str(HUB / "detr"))
    tree = stored.task | {"image": {"size": [37, 50]}, "mask_backbone": False, "loss": {}}
    tree["transformer"] = tree["transformer"] | {"norm_between_layers": kind == "transformers"}
    config = TaskConfig.model_validate(tree)
    task, batch, arrays = config.build(), padded_batch(config), stored.read({}).arrays
    blueprint = Blueprint(task.build_model)
    gradients = TransformersDetr().convert(load_file(HUB / f"detr_gradients_{kind}.safetensors"))
    # Upstream's batch norms are frozen, and have no parameters.
    trained = {x for x in blueprint.param_shapes if not ("backbone" in x and "norm" in x)}
    assert gradients.keys() == trained

    def loss(params):
        outputs = task.forward(
            blueprint.assemble(arrays | params, {}), batch, Mode(False, None, None)
        )
        terms = {name: x.compute() for name, x in task.loss(outputs, batch).items()}
        return sum(terms.values()), terms

    (total, terms), found = jax.jit(jax.value_and_grad(loss, has_aux=True))(
        {path: arrays[path] for path in trained}
    )
    expected = STORED["training"][kind]
    assert total == pytest.approx(expected["loss"], rel=1e-5)
    for ours, theirs, weight in (("class", "ce", 1), ("box", "bbox", 5), ("giou", "giou", 2)):
        assert terms[ours] == pytest.approx(weight * expected[f"loss_{theirs}"], rel=1e-4)
        assert terms[f"aux_{ours}"] == pytest.approx(
            weight * expected[f"loss_{theirs}_0"], rel=1e-4
        )
    for path, gradient in gradients.items():
        tolerance = 1e-6 + 1e-3 * np.abs(gradient).max()
        np.testing.assert_allclose(found[path], gradient, atol=tolerance, rtol=0, err_msg=path)


@pytest.mark.slow
@pytest.mark.optimised
def test_the_published_model_gives_its_own_librarys_outputs(tmp_path):
    try:
        run = seedbed.load("hf:facebook/detr-resnet-50")
    except InputError:
        if os.environ.get("CI"):
            raise
        pytest.skip("needs the Hugging Face hub")
    assert run.labels[:2] == ("person", "bicycle")
    check_outputs(run, write_photo(tmp_path, 301, 400), STORED["published"], 1e-3)
