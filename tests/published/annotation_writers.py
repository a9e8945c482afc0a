"""Writes scenes in each detection format, as its own tool lays the files out."""

import io
import json
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from PIL import Image
from pycocotools import mask as pycoco
from record_files import example, framed

from seedbed.data.objects.discovery import recognise

CLASSES = ("crate", "red & ripe", "Käfer, groß")


class Thing(NamedTuple):
    label: str
    points: list[tuple[int, int]]
    """An outline. A format without masks stores the box around it."""

    @property
    def corners(self):
        return [*np.min(self.points, 0).tolist(), *np.max(self.points, 0).tolist()]

    @property
    def xywh(self):
        left, top, right, bottom = self.corners
        return [left, top, right - left, bottom - top]

    @property
    def centred(self):
        x, y, width, height = self.xywh
        return [x + width / 2, y + height / 2, width, height]

    @property
    def flat(self):
        return [value for point in self.points for value in point]


class Scene(NamedTuple):
    name: str
    width: int
    height: int
    things: list[Thing]

    @property
    def stem(self):
        return self.name.rpartition(".")[0]

    def fractions(self, values):
        return (np.reshape(values, (-1, 2)) / (self.width, self.height)).ravel().tolist()

    def run_lengths(self, thing):
        return pycoco.frPyObjects([thing.flat], self.height, self.width)[0]


CRATE = Thing("crate", [(16, 12), (48, 12), (48, 36), (32, 34), (16, 36)])


def crates(count=4, start=0):
    return [Scene(f"{n}.png", 64, 48, [CRATE]) for n in range(start, start + count)]


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict | list):
        content = json.dumps(content, indent=1)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


def png(scene, shade=0):
    """Returns an image whose red is the shade, and whose green follows from its name."""
    colour = (shade, sum(scene.name.encode()) % 256, 0)
    Image.new("RGB", (scene.width, scene.height), colour).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def put_images(folder, scenes, shade=0):
    for scene in scenes:
        put(folder / scene.name, png(scene, shade))


def opened(path):
    return {split: config.open() for split, config in recognise(path).items()}


def boxes_in(source):
    """Returns the x, y, width and height of each box of each image."""
    boxes = (source.read(index)["objects"].boxes for index in range(len(source)))
    return [[[x, y, r - x, b - y] for y, x, b, r in each.round(3).tolist()] for each in boxes]


def coco_tree(scenes, fields=lambda scene, thing: {"bbox": thing.xywh}, prefix=""):
    images = [
        {"id": n, "file_name": prefix + x.name, "width": x.width, "height": x.height}
        for n, x in enumerate(scenes)
    ]
    annotations = [
        {"image_id": n, "category_id": CLASSES.index(thing.label) + 1} | fields(scene, thing)
        for n, scene in enumerate(scenes)
        for thing in scene.things
    ]
    categories = [{"id": n, "name": name} for n, name in enumerate(CLASSES, 1)]
    return {"images": images, "annotations": annotations, "categories": categories}


def coco_with(fields):
    def write(root, scenes):
        put_images(root / "images", scenes)
        return put(root / "instances.json", coco_tree(scenes, fields))

    return write


def _compressed(scene, thing):
    rle = scene.run_lengths(thing)
    return {"bbox": thing.xywh, "segmentation": rle | {"counts": rle["counts"].decode()}}


def voc_text(scene, extra=""):
    objects = ""
    for thing in scene.things:
        tags = zip(("xmin", "ymin", "xmax", "ymax"), thing.corners, strict=True)
        box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
        objects += (
            f"<object><name>{escape(thing.label)}</name>{extra}<bndbox>{box}</bndbox></object>"
        )
    size = f"<size><width>{scene.width}</width><height>{scene.height}</height></size>"
    return f"<annotation><filename>{scene.name}</filename>{size}{objects}</annotation>"


def voc(root, scenes):
    put_images(root / "JPEGImages", scenes)
    for scene in scenes:
        put(root / "Annotations" / f"{scene.stem}.xml", voc_text(scene))


def yolo_files(images, labels, scenes, numbers=lambda thing: thing.centred, tail=""):
    put_images(images, scenes)
    for scene in scenes:
        rows = [[CLASSES.index(x.label), *scene.fractions(numbers(x))] for x in scene.things]
        text = "".join(" ".join(map(str, row)) + tail + "\n" for row in rows)
        put(labels / f"{scene.stem}.txt", text)


def yolo_with(numbers, tail="", more=""):
    def write(root, scenes):
        yolo_files(root / "images/train", root / "labels/train", scenes, numbers, tail)
        put(root / "data.yaml", f"train: images/train\nnames: {json.dumps(CLASSES)}\n{more}")

    return write


def cvat_yolo(root, scenes):
    yolo_files(root / "obj_train_data", root / "obj_train_data", scenes)
    put(root / "obj.names", "\n".join(CLASSES))
    put(root / "train.txt", "".join(f"data/obj_train_data/{x.name}\n" for x in scenes))
    return put(root / "obj.data", "classes = 3\ntrain = data/train.txt\nnames = data/obj.names\n")


def labelme_tree(scene, shapes):
    size = {"imageHeight": scene.height, "imageWidth": scene.width}
    return {"version": "5.4.1", "shapes": shapes, "imagePath": scene.name, "imageData": None} | size


def labelme(root, scenes):
    put_images(root, scenes)
    for scene in scenes:
        shapes = [x._asdict() | {"shape_type": "polygon", "group_id": None} for x in scene.things]
        file = put(root / f"{scene.stem}.json", labelme_tree(scene, shapes))
    return file


def csv_with(header, cells, background):
    def write(root, scenes):
        put_images(root / "images", scenes)
        lines = [header] if header else []
        for scene in scenes:
            rows = [cells(scene, x._replace(label=f'"{x.label}"')) for x in scene.things]
            lines += [",".join(map(str, row)) for row in rows] or [background(scene)]
        return put(root / "labels.csv", "\n".join(lines) + "\n")

    return write


def cvat_text(images):
    return f"<annotations>\n<version>1.1</version>\n{images}</annotations>\n"


def cvat(root, scenes):
    put_images(root / "images", scenes)
    text = ""
    for scene in scenes:
        text += f'<image name="{scene.name}" width="{scene.width}" height="{scene.height}">\n'
        for thing in scene.things:
            points = ";".join(f"{x},{y}" for x, y in thing.points)
            text += f'<polygon label={quoteattr(thing.label)} points="{points}"/>\n'
        text += "</image>\n"
    return put(root / "annotations.xml", cvat_text(text))


def createml(root, scenes):
    def stated(thing):
        box = dict(zip(("x", "y", "width", "height"), thing.centred, strict=True))
        return {"label": thing.label, "coordinates": box}

    put_images(root, scenes)
    tree = [{"image": x.name, "annotations": list(map(stated, x.things))} for x in scenes]
    return put(root / "_annotations.createml.json", tree)


def via(root, scenes):
    def region(thing):
        xs, ys = zip(*thing.points, strict=True)
        shape = {"name": "polygon", "all_points_x": xs, "all_points_y": ys}
        return {"shape_attributes": shape, "region_attributes": {"kind": thing.label}}

    put_images(root, scenes)
    tree = {x.name: {"filename": x.name, "regions": list(map(region, x.things))} for x in scenes}
    return put(root / "via_region_data.json", tree)


def label_studio_task(scene, values):
    size = {"original_width": scene.width, "original_height": scene.height}
    results = [size | {"id": f"r{n}", "value": value} for n, value in enumerate(values)]
    data = {"image": f"/data/upload/3/0f3a9c1e-{scene.name.replace(' ', '%20')}"}
    return {"data": data, "annotations": [{"result": results}]}


def label_studio(root, scenes):
    def value(scene, thing):
        points = 100 * np.reshape(scene.fractions(thing.flat), (-1, 2))
        return {"points": points.tolist(), "polygonlabels": [thing.label]}

    put_images(root / "images", scenes)
    tasks = [label_studio_task(x, [value(x, thing) for thing in x.things]) for x in scenes]
    return put(root / "project-3.json", tasks)


def hub(root, scenes):
    def row(scene):
        things = scene.things
        objects = {"bbox": [x.xywh for x in things], "category": [x.label for x in things]}
        return json.dumps({"file_name": scene.name, "objects": objects}) + "\n"

    put_images(root / "train", scenes)
    return put(root / "train/metadata.jsonl", "".join(map(row, scenes)))


def records(root, scenes):
    def mask(scene, thing):
        Image.fromarray(pycoco.decode(scene.run_lengths(thing))).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    def features(scene):
        corners = np.reshape([scene.fractions(x.corners) for x in scene.things], (-1, 4)).T.tolist()
        keys = ("bbox/xmin", "bbox/ymin", "bbox/xmax", "bbox/ymax")
        fields = dict(zip(keys, corners, strict=True))
        fields["class/text"] = [thing.label.encode() for thing in scene.things]
        fields["mask"] = [mask(scene, thing) for thing in scene.things]
        objects = {f"image/object/{key}": values for key, values in fields.items() if values}
        return objects | {"image/encoded": [png(scene)]}

    put(root / "train.record", framed(example(features(scene)) for scene in scenes))


def _open_images_row(scene, thing):
    left, top, right, bottom = scene.fractions(thing.corners)
    return scene.stem, thing.label, left, right, top, bottom, 0


WITH_MASKS = {
    "coco polygons": coco_with(lambda _, x: {"bbox": x.xywh, "segmentation": [x.flat]}),
    "coco without boxes": coco_with(lambda _, x: {"segmentation": [x.flat]}),
    "coco run lengths": coco_with(_compressed),
    "coco fractions": coco_with(
        lambda at, x: {"bbox": at.fractions(x.xywh), "segmentation": [at.fractions(x.flat)]}
    ),
    "yolo polygons": yolo_with(lambda thing: thing.flat),
    "labelme": labelme,
    "cvat": cvat,
    "via": via,
    "label studio": label_studio,
    "records": records,
}
WITH_BOXES = {
    "voc": voc,
    "yolo": yolo_with(lambda thing: thing.centred),
    "yolo pose": yolo_with(lambda x: x.centred, " 0.5 0.5 2 0 0 0", "kpt_shape: [2, 3]"),
    "cvat yolo": cvat_yolo,
    "createml": createml,
    "hub": hub,
    "object detection csv": csv_with(
        "filename,width,height,class,xmin,ymin,xmax,ymax",
        lambda at, x: (at.name, at.width, at.height, x.label, *x.corners),
        lambda at: f"{at.name},{at.width},{at.height},,,,,",
    ),
    "keras-retinanet csv": csv_with(
        None,
        lambda at, x: (f"images/{at.name}", *x.corners, x.label),
        lambda at: f"images/{at.name},,,,,",
    ),
    "open images csv": csv_with(
        "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf", _open_images_row, lambda at: at.stem
    ),
    "centres csv": csv_with(
        "image,label,x_center,y_center,width,height",
        lambda at, x: (at.name, x.label, *at.fractions(x.centred)),
        lambda at: at.name,
    ),
    "makesense csv": csv_with(
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height",
        lambda at, x: (x.label, *x.xywh, at.name, at.width, at.height),
        lambda at: f",,,,,{at.name},,",
    ),
}
WRITERS = WITH_MASKS | WITH_BOXES
