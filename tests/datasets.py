"""A small data set for each task, built from items that can be recognised in a record."""

import json
import re
from typing import NamedTuple

import numpy as np
from detectors import TINY_DETR, TINY_MASK_RCNN, TINY_RETINANET, TINY_YOLO, outlined
from PIL import Image
from rankers import TINY_DLRM
from sequences import TINY_REFORMER
from support import TINY
from videos import TINY_VIDEO


class Item(NamedTuple):
    number: int
    name: str
    label: str
    version: int = 0
    """An edit changes the content a little, and leaves the number."""


def items(count):
    return [Item(n, f"n{n:03}x", "ab"[n % 2]) for n in range(count)]


def _save_image(item, file, size=24):
    pixels = np.random.default_rng(item.number).integers(0, 256, (size, size, 3), np.uint8)
    pixels[0, 0] = item.number % 256, item.number // 256, item.version
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file)


def _in_image(image):
    low, high, version = map(int, image[0, 0])
    return {(low + 256 * high, version)}


def write_photos(root, contents):
    for item in contents:
        _save_image(item, root / item.label / f"{item.name}.png")
    return root


def write_list(root, contents):
    for item in contents:
        _save_image(item, root / "images" / f"{item.name}.png")
    rows = [f"{x.name}.png,{x.label},p{x.number // 4}\n" for x in contents]
    (root / "list.csv").write_text("file,label,patient\n" + "".join(rows))
    return root / "list.csv"


def write_videos(root, contents):
    for item in contents:
        for frame in range(2):
            _save_image(item, root / item.label / item.name / f"{frame:04}.png", 8)
    return root


def write_scenes(root, contents):
    images, annotations = [], []
    for index, item in enumerate(contents):
        _save_image(item, root / f"{item.name}.png")
        images.append({"id": index, "file_name": f"{item.name}.png", "height": 24, "width": 24})
        found = outlined(4, 4, 9, 10, category=1 + (item.label == "b"))
        annotations.append({"id": index, "image_id": index, **found})
    categories = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (root / "instances.json").write_text(json.dumps(content))
    return root


def write_table(root, contents):
    root.mkdir(parents=True, exist_ok=True)
    rows = [
        f"{x.number}.5,{x.version}.5,s{x.number // 4},{int(x.label == 'b')}\n" for x in contents
    ]
    (root / "rows.csv").write_text("price,weight,shop,label\n" + "".join(rows))
    return root / "rows.csv"


def write_text(root, contents):
    root.mkdir(parents=True, exist_ok=True)
    lines = []
    for item in contents:
        letters = np.random.default_rng(item.number).integers(97, 123, 300, np.uint8).tobytes()
        lines.append(f"<{item.number} {item.version}> {letters.decode()}\n")
    (root / "book.txt").write_text("".join(lines))
    return root / "book.txt"


def contents_of(source):
    """The number and version of each item that the source's records hold."""
    records = [source.read(index) for index in range(len(source))]
    if "bytes" in records[0]:
        text = b"".join(record["bytes"].tobytes() for record in records).decode()
        return {(int(a), int(b)) for a, b in re.findall(r"<(\d+) (\d+)>", text)}
    if "numbers" in records[0]:
        return {tuple(map(int, record["numbers"])) for record in records}
    images = (x["image"] if "image" in x else next(iter(x["video"].frames([0]))) for x in records)
    return set().union(*map(_in_image, images))


_TINY_TEXT = ("quick_reformer", "task.tokens.length=64", *TINY_REFORMER[1:])
TASKS = {
    "classification": (write_photos, ("digits", *TINY)),
    "retinanet": (write_scenes, TINY_RETINANET),
    "mask_rcnn": (write_scenes, TINY_MASK_RCNN),
    "yolo": (write_scenes, TINY_YOLO),
    "detr": (write_scenes, TINY_DETR),
    "video": (write_videos, ("seedbed.recipes.video:quick_video", *TINY_VIDEO[1:])),
    "ranking": (write_table, TINY_DLRM),
    "sequence": (write_text, _TINY_TEXT),
}
"""By the task's type: what writes its data, and the arguments that train it in seconds."""
