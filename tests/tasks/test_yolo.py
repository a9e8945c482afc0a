import numpy as np
import pytest
from detectors import TINY_YOLO, outlined, task_for, write_coco
from hypothesis import given
from hypothesis import strategies as st
from support import blueprint_of, logged, saved_bytes

import seedbed
from seedbed.config.inspection import inert_settings
from seedbed.data.objects.coco import Coco
from seedbed.data.transforms import ImageFormat
from seedbed.errors import ConfigError
from seedbed.resolve.experiment import load_config
from seedbed.tasks.detection.results import detections_in
from seedbed.tasks.detection.yolo.augment import AugmentConfig, Augmenter
from seedbed.tasks.detection.yolo.clustering import k_means
from seedbed.tasks.detection.yolo.framing import GREY, Scene
from seedbed.tasks.detection.yolo.grid import centred

SIDES = st.tuples(st.integers(40, 120), st.integers(40, 120))
WINDOWS = {"jitter": st.floats(0, 0.5), "scale": st.sampled_from([(1, 1), (0.4, 1.9)])}
GEOMETRY = st.fixed_dictionaries(
    WINDOWS
    | {
        "translate": st.floats(0, 0.4),
        "random_pad": st.booleans(),
        "mosaic": st.none()
        | st.fixed_dictionaries(
            WINDOWS
            | {"probability": st.just(1), "margin": st.floats(0, 0.5), "size": st.integers(1, 2)}
        ),
    }
)


def painted(size, number):
    """A black image with one red box. Its green tells the four of a mosaic apart."""
    image = np.zeros((*size, 3), np.uint8)
    top, left, bottom, right = size[0] // 5, size[1] // 8, size[0] * 3 // 5, size[1] // 2
    image[top:bottom, left:right] = 255, 60 * number, 0
    return Scene(image, np.float64([[top, left, bottom, right]]), np.array([number]))


def augmented(config, scenes, seed, letterbox=True):
    image, others = ImageFormat(size=(64, 96)), iter(scenes[1:])
    augment = Augmenter(config, image, letterbox, np.random.default_rng(seed))
    return augment(scenes[0], lambda: next(others))


@given(GEOMETRY, st.lists(SIDES, min_size=4, max_size=4), st.booleans(), st.integers(0, 999))
def test_boxes_stay_on_their_objects(geometry, sizes, letterbox, seed):
    scenes = [painted(size, number) for number, size in enumerate(sizes)]
    image, boxes, classes = augmented(
        AugmentConfig(least_visible=0, **geometry), scenes, seed, letterbox
    )
    assert (image.shape, image.dtype) == ((64, 96, 3), np.float32)
    rows, columns = np.indices((64, 96)) + 0.5

    def inside(box, margin):
        top, left, bottom, right = box + margin * np.array([-1, -1, 1, 1])
        return (top < rows) & (rows < bottom) & (left < columns) & (columns < right)

    covered = np.zeros((64, 96), bool)
    for box, number in zip(boxes, classes, strict=True):
        covered |= inside(box, 1)
        core = image[inside(box, -1)]
        assert (core[:, 0] > 127).all()
        if len(core) > 200:
            assert np.median(core[:, 1]) == pytest.approx(60 * number, abs=10)
    assert not (image[..., 0] > 200)[~covered].any()


def test_a_blend_shows_the_objects_of_both_images_unless_they_are_too_many():
    scenes = [painted((64, 96), 0), painted((64, 96), 1).mirrored()]
    config = AugmentConfig(flip=False, mixup=1)
    image, boxes, classes = augmented(config, scenes, 0)
    assert classes.tolist() == [0, 1]
    reds = [image[int(top) + 1, int(left) + 1, 0] for top, left, *_ in boxes]
    assert (min(reds) > 50, sum(reds)) == (True, pytest.approx(255))
    limited = Augmenter(config, ImageFormat(size=(64, 96)), True, np.random.default_rng(0), 1)
    np.testing.assert_array_equal(limited(scenes[0], lambda: scenes[1]).image, scenes[0].image)


def test_every_setting_changes_the_examples_and_the_same_draws_repeat_them():
    scenes = [painted((50 + 9 * number, 70), number) for number in range(4)]

    def examples(**changes):
        found = [
            augmented(AugmentConfig(**{"scale": (0.5, 4)} | changes), scenes, n) for n in range(12)
        ]
        return b"".join(x.tobytes() for scene in found for x in scene)

    changes = {"flip": False, "jitter": 0.2, "scale": (1, 1), "translate": 0.1, "random_pad": True}
    changes |= {
        "least_visible": 0.9,
        "box_noise": 0.1,
        "hue": 0.2,
        "saturation": 2,
        "brightness": 2,
        "mixup": 0.5,
        "hsv_gains": (0, 0.5, 0.5),
    }
    assert changes.keys() | {"mosaic", "drop_thin"} == AugmentConfig.model_fields.keys()
    mosaics = ({}, {"probability": 0.2}, {"margin": 0.5}, {"jitter": 0.2}, {"scale": (2, 2)})
    mosaics += ({"size": 2},)
    outcomes = [examples(**{key: x}) for key, x in changes.items()]
    outcomes += [examples(mosaic=each) for each in mosaics]
    assert len({examples(), examples(), *outcomes}) == len(outcomes) + 1


def test_what_only_single_images_use_is_reported_if_there_are_none():
    stated = {"jitter": 0.1, "scale": (1, 2), "random_pad": True}
    for probability, count in ((0.9, 0), (1, 3)):
        config = AugmentConfig(mosaic={"probability": probability}, **stated)
        assert len(list(inert_settings(config))) == count


def test_a_mosaic_shows_four_images_and_a_letterbox_keeps_the_shape():
    whole = [
        Scene(np.full((30, 30, 3), n, np.uint8), np.float64([[0, 0, 30, 30]]), np.array([n]))
        for n in range(4)
    ]
    mosaic = augmented(AugmentConfig(mosaic={"probability": 1}, least_visible=0), whole, 0, False)
    assert mosaic.image[::63, ::95, 0].ravel().tolist() == mosaic.classes.tolist() == [0, 1, 2, 3]
    assert np.prod(mosaic.boxes[:, 2:] - mosaic.boxes[:, :2], 1).sum() == pytest.approx(64 * 96)
    alone = augmented(AugmentConfig(), whole, 0)
    assert alone.boxes.tolist() == [[0, 16, 64, 80]]
    assert alone.image[0, [15, 16, 79, 80], 0].tolist() == [GREY, 0, 0, GREY]


def test_k_means_finds_planted_shapes_and_copes_with_too_few():
    planted, rng = np.array([[8, 10], [30, 9], [12, 40], [90, 100]]), np.random.default_rng(0)
    sides = np.repeat(planted, [400, 30, 100, 10], 0) * rng.uniform(0.95, 1.05, (540, 2))
    np.testing.assert_allclose(k_means(sides, 4), planted, rtol=0.03)
    assert k_means(np.array([[3.0, 4]]), 3).tolist() == [[3, 4]] * 3


@pytest.fixture
def source(tmp_path):
    found = [
        [outlined(10, 5, 20, 30, 7), outlined(40, 20, 15, 10, 90)],
        [],
        [outlined(0, 0, 9, 9) | {"iscrowd": 1}],
    ]
    return Coco(annotations=str(write_coco(tmp_path / "train.json", found))).open()


@pytest.mark.parametrize(
    ("letterbox", "anchors"), [(True, [(6, 4), (8, 12)]), (False, [(6, 6), (8, 18)])]
)
def test_anchors_fit_the_frame_and_perfect_outputs_give_back_the_boxes(source, letterbox, anchors):
    settings = ("task.anchors=null", f"task.letterbox={letterbox}", "task.scale_xy=2")
    task = task_for(source, *TINY_YOLO, *settings)
    assert (list(task.config.anchors), task.config.head_size) == (anchors, 3)
    example = task.example(source.read, 0, np.random.default_rng(0), False)
    boxes = np.array(centred(example["boxes"][:2], (24, 24)))
    outputs = np.full((1, 72, 8), -20, np.float32)
    for box, number, shape in zip(boxes, (1, 2), (1, 0), strict=True):
        within = (box[:2] * 6 % 1 + 0.5) / 2
        row = int(task.grid.rows_at(box[None, :2])[0, shape])
        outputs[0, row, :4] = *np.log(within / (1 - within)), 0, 0
        outputs[0, row, [4, 5 + number]] = 20, 10 - number
    found = task.predictions(outputs, {name: x[None] for name, x in example.items()})
    first, second = detections_in({name: np.array(x[0]) for name, x in found.items()})
    assert (first["class_id"], second["class_id"]) == (1, 2)
    np.testing.assert_allclose(
        [first["bbox"], second["bbox"]], [[10, 5, 20, 30], [40, 20, 15, 10]], atol=1e-3
    )
    assert not task.example(source.read, 2, np.random.default_rng(0), False)["classes"].any()


def test_a_run_stores_its_anchors_and_counts_what_a_mosaic_leaves_out(source, tmp_path):
    settings = ("task.anchors=null", "task.max_objects=1", "task.augment.least_visible=0")
    settings += ("task.excess_objects=background",)
    data = ("data.holdout=0", "train.steps=4", "optimizer={type: sgd_torch, bias_rate_from: 0.001}")
    run = seedbed.train(
        *TINY_YOLO[:-1],
        *settings,
        *data,
        "schedule.warmup=2",
        data=tmp_path / "train.json",
        stop_at=1,
        out=tmp_path / "run",
    )
    assert load_config(run.path / "config.yaml").task.anchors == ((6, 4), (8, 12))
    (row,) = logged(run.path, "train")
    assert (row["learning_rate"], row["objects_left_out"] > 0) == (0, True)
    before, after = blueprint_of(run.config).initial(0)[0], saved_bytes(run.path)
    moved = {path for path, x in before.items() if x.tobytes() != after[f"params/{path}"]}
    assert moved == {path for path in before if path.endswith("bias")}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task.image.size=400", "multiple of 32"),
        ("task.levels=[4, 5]", "anchors has 9, but 2 levels .* need 6"),
        ("task.levels=[5, 3]", "lower level first"),
        ("task.scale_xy=[1, 1]", "one for each of the 3 levels"),
        ("task.sizing=squared", "needs loss.darknet_gradient=false"),
        ("task.backbone.blocks=[1, 1]", r"has only the levels \[1, 2\]"),
    ],
)
def test_settings_that_do_not_fit_together_are_refused(override, message):
    with pytest.raises(ConfigError, match=message):
        seedbed.check("yolo_v4_coco", override)
