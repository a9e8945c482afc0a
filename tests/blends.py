"""Pictures whose colour lies between the classes of `trained`, so that it is unsure of them."""

import numpy as np
from PIL import Image
from support import COLOURS

CLASSES = sorted(COLOURS)


def blends(count, seed):
    """Returns the pictures, their labels, and how much of each class's colour they have."""
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet([0.4] * 3, count)
    labels = (2 * np.log(shares) + rng.gumbel(size=shares.shape)).argmax(1)
    colours = shares @ [COLOURS[name] for name in CLASSES]
    pixels = rng.normal(colours[:, None, None], 25, (count, 10, 12, 3))
    return pixels.clip(0, 255).astype(np.uint8), labels, shares


def write_pictures(root, pictures, labels, name="test_{:05}.png"):
    for number, (pixels, label) in enumerate(zip(pictures, labels, strict=True)):
        (root / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / CLASSES[label] / name.format(number))
    return root


def blended_splits(made_once):
    """The splits hold `blends(40, seed)`, for the seeds 0, 1 and 2."""

    def write(root):
        for seed, split in enumerate(("train", "val", "test")):
            write_pictures(root / split, *blends(40, seed)[:2])

    return made_once("blends", write)


def probabilities(run, pictures):
    return np.float32([each["probabilities"] for each in run.predict(pictures)])
