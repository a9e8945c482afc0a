"""Builds small classification data sets in published layouts. Cats are red, and dogs are blue.

Each of `LAYOUTS` writes one into a folder, and returns the right class counts of each split.
"""

import collections
import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

NAMES = ("cat", "dog")
LAYOUTS = []


def layout(function):
    LAYOUTS.append(function)
    return function


def photo(n):
    """Returns a distinct picture of a cat for an even number, and of a dog for an odd one."""
    colour = (40, 40, 200) if n % 2 else (200, 40, 40)
    return (colour + np.random.default_rng(n).integers(-30, 30, (8, 6, 3))).astype(np.uint8)


def png(n):
    Image.fromarray(photo(n)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def class_folders(root, count=4, start=0):
    for n in range(start, start + 2 * count):
        save(root / NAMES[n % 2] / f"{n}.png", photo(n))


def write_flat(folder, row, start=0, name="{n}.png"):
    """Writes eight images, and returns the rows of their list."""
    rows = []
    for n in range(start, start + 8):
        save(folder / name.format(n=n, half=n % 8 // 4), photo(n))
        values = {"label": NAMES[n % 2], "cat": 1 - n % 2, "dog": n % 2, "half": n % 8 // 4}
        rows.append(row.format(n=n, **values))
    return "".join(rows)


def write_parquet(path, numbers, labels=None, names=NAMES, image=png, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    cells = [{"bytes": image(n), "path": f"{n}.png"} for n in numbers]
    table = pa.table({"image": cells, "label": labels or [n % 2 for n in numbers]})
    if names:
        features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
        info = json.dumps({"info": {"features": features}})
        table = table.replace_schema_metadata({"huggingface": info})
    pq.write_table(table, path, **{"row_group_size": 3} | options)


def write_tar(path, members, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def samples(numbers, suffix="cls", label=lambda n: n % 2, image=png):
    for n in numbers:
        yield f"s/{n:07}.{suffix}", str(label(n)).encode()
        yield f"s/{n:07}.png", image(n)


def arrays(start):
    return np.stack([photo(n) for n in range(start, start + 8)]), np.arange(8) % 2


def labels_by_split(splits, names):
    return {name: dict(collections.Counter(splits[name].labels)) for name in names}


def _each(*splits, names=NAMES):
    return {split: dict.fromkeys(names, 4) for split in splits}


@layout
def split_folders_with_long_names(root):
    class_folders(root / "training_set")
    class_folders(root / "test_set", start=10)
    return _each("train", "test")


@layout
def splits_unpacked_into_folders_of_their_names(root):
    class_folders(root / "archive/seg_train/seg_train")
    class_folders(root / "archive/seg_test/seg_test", start=10)
    write_flat(root / "archive/seg_pred/seg_pred", "", 20)
    return _each("train", "test")


@layout
def train_beside_dev_and_an_unlabelled_test(root):
    class_folders(root / "train")
    class_folders(root / "dev", start=10)
    write_flat(root / "test/unknown", "", 20)
    return _each("train", "validation")


@layout
def splits_inside_each_class(root):
    for n in range(16):
        save(root / NAMES[n % 2] / ("train" if n < 8 else "test") / f"{n}.png", photo(n))
    return _each("train", "test")


@layout
def metadata_jsonl(root):
    row = '{{"file_name": "part{half}/{n}.png", "label": "{label}"}}\n'
    put(root / "train/metadata.jsonl", write_flat(root / "train", row, name="part{half}/{n}.png"))
    return _each("train")


@layout
def metadata_csv_above_the_splits(root):
    rows = write_flat(root / "train", "train/{n}.png,{label}\n")
    rows += write_flat(root / "test", "test/{n}.png,{label}\n", 10)
    put(root / "metadata.csv", f"file_name,label\n{rows}")
    return _each("train", "test")


@layout
def metadata_parquet(root):
    files = write_flat(root, "{n}.png ").split()
    pq.write_table(pa.table({"file_name": files, "label": NAMES * 4}), root / "metadata.parquet")
    return _each("train")


@layout
def ids_without_a_suffix(root):
    rows = write_flat(root / "images", "{n:04},{label}\n", name="{n:04}.jpg")
    put(root / "labels.csv", f"id,label\n{rows}")
    return _each("train")


@layout
def a_contest_with_its_own_column(root):
    put(root / "labels.csv", "id,breed\n" + write_flat(root / "train", "{n},{label}\n"))
    rows = write_flat(root / "test", "{n},cat\n", 10)
    put(root / "sample_submission.csv", f"id,breed\n{rows}")
    return _each("train")


@layout
def lists_in_a_folder_of_their_own(root):
    for start, split in ((0, "train"), (10, "val")):
        rows = write_flat(root / "images", "{n}.png,{label}\n", start)
        put(root / f"annotations/{split}.csv", f"file,label\n{rows}")
    return _each("train", "validation")


@layout
def a_column_of_subsets(root):
    rows = write_flat(root, "{n}.png,{label},train\n") + write_flat(
        root, "{n}.png,{label},dev\n", 8
    )
    put(root / "all.csv", f"file,label,Subset\n{rows}")
    return _each("train", "validation")


@layout
def a_text_list_of_ids(root):
    put(root / "ann.txt", write_flat(root / "images", "{n} {label}\n"))
    return _each("train")


@layout
def one_hot_lists(root):
    for start, split in ((0, "train"), (20, "valid"), (40, "test")):
        rows = write_flat(root / split, "{n}.png, {cat}, {dog}\n", start)
        put(root / split / "_classes.csv", f"filename, cat, dog\n{rows}")
    return _each("train", "validation", "test")


@layout
def excel_on_windows(root):
    rows = write_flat(root / "images", "{n}.png;{label}\r\n")
    rows = rows.replace("cat", "café").replace("dog", "thé")
    put(root / "labels.csv", f"file;label\r\n{rows}".encode("cp1252"))
    return _each("train", names=("café", "thé"))


@layout
def parquet_without_names(root):
    write_parquet(root / "data/train-00000-of-00001.parquet", range(8), names=None)
    return _each("train", names="01")


@layout
def parquet_from_the_hub(root):
    put(root / "README.md", "# Pets")
    for n in range(2):
        name = f"data/train-0000{n}-of-00002-{n}123456789abcdef.parquet"
        write_parquet(root / name, range(4 * n, 4 * n + 4))
    write_parquet(root / "data/validation-00000-of-00001.parquet", range(8, 16), compression="none")
    write_parquet(root / "data/test-00000-of-00001.parquet", range(16, 24), [-1] * 8)
    return _each("train", "validation")


@layout
def parquet_with_a_column_of_splits(root):
    columns = {"image": list(map(png, range(16))), "label": NAMES * 8}
    pq.write_table(pa.table(columns | {"split": ["test"] * 8 + ["train"] * 8}), root / "a.parquet")
    return _each("train", "test")


@layout
def webdataset_shards(root):
    write_tar(root / "pets-train-000000.tar", samples(range(4)))
    write_tar(root / "pets-train-000001.tar", samples(range(4, 8)))
    write_tar(
        root / "val/0000.tar", samples(range(8, 16), "json", lambda n: f'{{"label": {n % 2}}}')
    )
    write_tar(root / "test/0000.tar", samples(range(16, 24), "txt", lambda n: NAMES[n % 2] + "\n"))
    put(root / "classes.txt", "cat\ndog\n")
    return _each("train", "validation", "test")


@layout
def medmnist_npz(root):
    stored = {}
    for start, split in ((0, "train"), (8, "val"), (16, "test")):
        images, labels = arrays(start)
        stored |= {f"{split}_images": images, f"{split}_labels": labels[:, None]}
    np.savez_compressed(root / "petmnist.npz", **stored)
    return _each("train", "validation", "test", names="01")


@layout
def keras_npz(root):
    (x, y), (x_test, y_test) = arrays(0), arrays(8)
    np.savez(root / "pets.npz", x_train=x, y_train=np.eye(2)[y], x_test=x_test, y_test=y_test)
    return _each("train", "test", names="01")


@layout
def npy_pairs_of_floats_with_channels_first(root):
    for start, split in ((0, "train"), (8, "test")):
        images, labels = arrays(start)
        np.save(root / f"X_{split}.npy", images.transpose(0, 3, 1, 2).copy() / 255)
        np.save(root / f"y_{split}.npy", np.array(NAMES)[labels])
    return _each("train", "test")
