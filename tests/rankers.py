"""Tiny click models, and tables for them."""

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
