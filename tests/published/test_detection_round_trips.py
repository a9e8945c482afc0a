"""Random scenes come back from every detection format with the same boxes and masks."""

import contextlib
import json
import pickle
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from published import annotation_writers as write
from published.annotation_writers import CLASSES, CRATE, WITH_MASKS, WRITERS, Scene, Thing, opened
from pycocotools import mask as pycoco

from seedbed.data.objects import masks
from seedbed.data.objects.discovery import recognise
from seedbed.data.source import SourceConfig
from seedbed.errors import InputError


@st.composite
def scenes(draw):
    found = []
    for number in range(draw(st.integers(1, 4))):
        width, height = draw(st.integers(16, 90)), draw(st.integers(16, 90))
        point = st.tuples(st.integers(0, width), st.integers(0, height))
        outline = st.lists(point, min_size=3, max_size=7, unique=True)
        thing = st.builds(Thing, st.sampled_from(CLASSES), outline)
        thing = thing.filter(lambda x: min(x.xywh[2:]) > 2 and x.xywh[2:] != [width, height])  # noqa: B023
        things = draw(st.lists(thing, min_size=0 if number else 1, max_size=4))
        name = draw(st.sampled_from(["{:03}.png", "{} é.png", "{}.b.PNG"])).format(number)
        found.append(Scene(name, width, height, things))
    return sorted(found, key=lambda scene: scene.name)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=15)
@given(scenes())
def test_scenes_survive_every_format(tmp_path_factory, name, drawn):
    WRITERS[name](root := tmp_path_factory.mktemp("scenes"), drawn)
    (source,) = opened(root).values()
    assert len(source) == len(drawn)
    for index, scene in enumerate(drawn):
        record = source.read(index)
        objects, size = record["objects"], (scene.height, scene.width)
        assert record["image"].shape[:2] == size
        assert [each.name for each in objects.categories] == [x.label for x in scene.things]
        expected = np.reshape([thing.corners for thing in scene.things], (-1, 4))
        np.testing.assert_allclose(objects.boxes[:, [1, 0, 3, 2]], expected, atol=1e-4)
        for mask, thing in zip(objects.masks, scene.things, strict=True):
            if name in WITH_MASKS:
                assert (masks.decode(mask, size) == pycoco.decode(scene.run_lengths(thing))).all()
            else:
                assert mask is None


@pytest.mark.parametrize("name", WRITERS)
def test_a_source_is_stored_pickled_and_known_by_its_content(name, tmp_path):
    WRITERS[name](tmp_path / "first", write.crates())
    (config,) = recognise(tmp_path / "first").values()
    assert SourceConfig.types[config.type_name()].endswith(type(config).__name__)
    source = pickle.loads(pickle.dumps(type(config)(**config.model_dump(exclude={"type"})).open()))
    assert write.boxes_in(source) == [[[16, 12, 32, 24]]] * 4

    shutil.move(tmp_path / "first", tmp_path / "moved")
    (moved,) = opened(tmp_path / "moved").values()
    WRITERS[name](tmp_path / "first", write.crates())
    assert moved.fingerprint() == source.fingerprint()
    assert moved.content_fingerprint() == source.content_fingerprint()

    wider = CRATE._replace(points=[(15, 12), *CRATE.points[1:]])
    WRITERS[name](tmp_path / "edited", [x._replace(things=[wider]) for x in write.crates()])
    (edited,) = opened(tmp_path / "edited").values()
    assert edited.digests().tolist() == source.digests().tolist()
    assert edited.content_fingerprint() != source.content_fingerprint()


SCENE = Scene("a.png", 200, 100, [Thing("crate", [(80, 45), (110, 55)])])


def rotated_in_coco(root, degrees):
    fields = {"bbox": [80, 45, 30, 10], "attributes": {"rotation": degrees}}
    write.put(root / "a.json", write.coco_tree([SCENE], lambda *_: fields))


def rotated_in_cvat(root, degrees):
    box = f'<box label="crate" xtl="80" ytl="45" xbr="110" ybr="55" rotation="{degrees}"/>'
    write.put(root / "a.xml", write.cvat_text(f'<image name="a.png">{box}</image>'))


def rotated_in_voc(root, degrees):
    attribute = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    write.put(root / "a.xml", write.voc_text(SCENE, f"<attributes>{attribute}</attributes>"))


def rotated_in_rolabelimg(root, degrees):
    box = f"<cx>95</cx><cy>50</cy><w>30</w><h>10</h><angle>{np.radians(degrees)}</angle>"
    content = f"<object><name>crate</name><robndbox>{box}</robndbox></object>"
    write.put(root / "a.xml", f"<annotation>{content}</annotation>")


def rotated_in_yolo(root, degrees):
    corners = SCENE.fractions(cv2.boxPoints(((95, 50), (30, 10), degrees)))
    write.put(root / "a.txt", " ".join(map(str, [0, *corners])))


def rotated_in_label_studio(root, degrees):
    """It states where the top left corner has gone, and turns the box around that."""
    x, y = cv2.getRotationMatrix2D((95, 50), -degrees, 1) @ (80, 45, 1)
    value = {"x": x / 2, "y": y, "width": 15, "height": 10, "rotation": degrees}
    task = write.label_studio_task(SCENE, [value | {"rectanglelabels": ["crate"]}])
    write.put(root / "export.json", [task])


@pytest.mark.parametrize(
    "rotated",
    [
        *(rotated_in_coco, rotated_in_cvat, rotated_in_voc, rotated_in_rolabelimg),
        *(rotated_in_yolo, rotated_in_label_studio),
    ],
)
@settings(max_examples=10)
@given(st.floats(-360, 360))
def test_a_rotated_box_becomes_the_box_around_opencvs_corners(tmp_path_factory, rotated, degrees):
    write.put_images(root := tmp_path_factory.mktemp("rotated"), [SCENE])
    rotated(root, degrees)
    corners = cv2.boxPoints(((95, 50), (30, 10), degrees))
    ((box,),) = write.boxes_in(opened(root)[""])
    np.testing.assert_allclose(box, [*corners.min(0), *np.ptp(corners, axis=0)], atol=2e-3)


def places_in(tree):
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    for key, value in items:
        yield tree, key
        if isinstance(value, dict | list):
            yield from places_in(value)


ODD_VALUES = [None, True, -1, 1e300, float("nan"), "", "x", "\0", [], [[]], [1], {}, {"a": 1}]


@pytest.mark.parametrize("name", ["labelme", "via", "label studio", "createml", "hub"])
@settings(max_examples=80)
@given(st.data())
def test_any_json_value_is_read_or_explained(tmp_path_factory, name, data):
    file = WRITERS[name](root := tmp_path_factory.mktemp("odd"), write.crates(1))
    tree = [json.loads(file.read_text())]
    places = list(places_in(tree))
    parent, key = places[data.draw(st.integers(0, len(places) - 1))]
    parent[key] = data.draw(st.sampled_from(ODD_VALUES))
    file.write_text(json.dumps(tree[0]))
    with contextlib.suppress(InputError):
        for source in opened(root).values():
            objects = source.read(0)["objects"]
            assert ((objects.boxes >= 0) & (objects.boxes <= [48, 64, 48, 64])).all()
            assert all(x is None or masks.decode(x, (48, 64)).any() for x in objects.masks)
