"""Tiny click models, and tables for them."""

import csv

import numpy as np

TINY = (
    *("task.embedding_width=4", "task.bottom_mlp=[4]", "task.top_mlp=[16, 1]", "task.bins=3"),
    *("train.steps=12", "train.batch_size=8", "schedule.learning_rate=0.02"),
    *("log.every=1", "eval.every=null", "checkpoint.every=null"),
)
TINY_DLRM = (
    "quick_dlrm",
    *TINY,
    "task.min_count=null",
    "task.dropout=0.05",
    "task.embedding_deviation=0.3",
)
TINY_DCN = (
    *("quick_dcn", *TINY, "task.interaction.rank=2", "task.loss.label_smoothing=0.02"),
    *("embeddings.optimizer=adagrad", "optimizer.clip_global_norm=1", "ema.decay=0.5"),
)
MULTI_HOT = (
    *("task.numeric_inputs=2", "task.table_rows=[3, 50, 9]", "task.interaction=cross"),
    *("task.columns.lists={C2: {size: 3}}", "task.embedding_width=[4, 2, 4]"),
)
"""A list between two plain columns, in tables of two widths."""


def write_shop(path, rows=200, seed=0):
    """Cheap things in Oslo are clicked."""
    rng = np.random.default_rng(seed)
    lines = ["id,day,price,city,user_id,clicked"]
    for n in range(rows):
        price, city = round(rng.uniform(1, 99), 2), rng.choice(["Oslo", "Köln", "New York"])
        clicked = int(city == "Oslo" and price < 70)
        lines.append(f"{n},2024-03-{n % 20 + 1:02},{price},{city},{rng.integers(9)},{clicked}")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def films(rows=400, seed=0):
    """Columns in which comedies and weekends get more stars, and everything follows the stars."""
    rng = np.random.default_rng(seed)
    names = ["Comedy", "Drama", "Horror", "War"]
    genres = [sorted(rng.choice(names, rng.integers(1, 4), replace=False)) for _ in range(rows)]
    seen = np.datetime64("1990-01-01") + rng.integers(15_000, size=rows)
    is_comedy = np.array(["Comedy" in each for each in genres])
    stars = 1.0 + 3 * is_comedy + ~np.is_busday(seen)
    return {
        "ticket": [f"=T{seed}-{n}" for n in range(rows)],
        "user": rng.integers(1, 21, rows).tolist(),
        "genres": ["|".join(each) for each in genres],
        "released": seen.astype(str).tolist(),
        "noise": rng.random(rows).round(3).tolist(),
        "trust": rng.integers(4, size=rows).tolist(),
        "stars": stars.tolist(),
        "verdict": np.where(stars > 3, "good", np.where(stars > 1, "fair", "bad")).tolist(),
        "liked": np.where(stars > 3, ">3", "<=3").tolist(),
    }


def write_columns(path, columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path
