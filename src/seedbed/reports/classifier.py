"""A classifier of images or video: what it confuses, how sure it is, and its worst mistakes."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from seedbed.data import Source
from seedbed.errors import RunError
from seedbed.inference.evaluation import Evaluation
from seedbed.metrics.classes import ClassCounts
from seedbed.metrics.multi_label import BINS, PrecisionRecall
from seedbed.reports import charts
from seedbed.reports.charts import COLOURS, GREY, Bins, Line
from seedbed.reports.markup import Html, folded, note, table, tag, tiles
from seedbed.reports.records import name_of, thumbnail
from seedbed.runs import Run

MAX_MATRIX, MAX_ROWS, MISTAKES = 25, 30, 12
_SPARE = "(spare output)"


class Scored(NamedTuple):
    """The rows of a batch that count."""

    ids: np.ndarray
    labels: np.ndarray
    """Class ids; or with several labels, rows of yes and no."""
    logits: np.ndarray
    probabilities: np.ndarray


def panel(run: Run, evaluator: Evaluation) -> Iterator[Html]:
    show = multi_label if getattr(run.config.task, "multi_label", False) else single_label
    return show(_scored(run, evaluator), run.labels, evaluator.source)


def single_label(batches: Iterable[Scored], names: Sequence[str], source: Source) -> Iterator[Html]:
    def reduced(batch: Scored) -> tuple[np.ndarray, ...]:
        own = batch.probabilities[np.arange(len(batch.ids)), batch.labels]
        # The spare outputs of a wider head count as one more class.
        guesses = np.minimum(batch.logits.argmax(1), len(names))
        return batch.ids, batch.labels, guesses, batch.probabilities.max(1), own

    ids, actual, guessed, confidence, own = _columns(map(reduced, batches))
    names = [*names, _SPARE][: max(len(names), guessed.max() + 1)]
    is_right, bins = actual == guessed, Bins.of(confidence, actual == guessed)
    counts = (np.bincount(x, minlength=len(names)) for x in (actual, guessed, actual[is_right]))
    per_class = dict(zip(names, ClassCounts(*counts).compute(), strict=True))
    present = {name: row for name, row in per_class.items() if row["examples"]}
    macro_f1 = float(np.mean([row["f1"] or 0 for row in present.values()]))
    yield tiles({"top1": float(is_right.mean()), "macro_f1": macro_f1, "ece": bins.ece})

    diagram = charts.reliability(bins, "confidence", "accuracy")
    if len(names) <= MAX_MATRIX:
        yield tag("div.beside", _matrix(actual, guessed, names), diagram)
    else:
        commonest = _commonest(actual[~is_right], guessed[~is_right], names)
        yield tag("div.charts", charts.confusions(actual, guessed, len(names)), *commonest, diagram)
    yield _by_class(present, "f1")

    wrong = np.flatnonzero(~is_right)
    worst = wrong[np.lexsort((own[wrong], -confidence[wrong]))][:MISTAKES]
    verdicts = {
        int(ids[n]): [
            ("said", names[guessed[n]], confidence[n]),
            ("truly", names[actual[n]], own[n]),
        ]
        for n in worst
    }
    yield from _mistakes(verdicts, len(wrong), source)


def multi_label(batches: Iterable[Scored], names: Sequence[str], source: Source) -> Iterator[Html]:
    counted, counts = jax.jit(PrecisionRecall.of), np.zeros((), int)

    def reduced(batch: Scored) -> tuple[np.ndarray, ...]:
        nonlocal counts
        rows, chances = np.arange(len(batch.ids)), batch.probabilities
        more = counted(chances, batch.labels, np.ones(len(rows), bool))
        counts = counts + np.asarray(more.counts)
        # For each example, the class that it is surest of, and the one that it is most wrong on.
        top, worst = batch.logits.argmax(1), np.abs(chances - batch.labels).argmax(1)
        at = [x[rows, places] for places in (top, worst) for x in (chances, batch.labels)]
        return batch.ids, worst, *at

    ids, classes, confidence, is_right, chance, is_true = _columns(map(reduced, batches))
    scores, bins = PrecisionRecall(counts).compute(), Bins.of(confidence, is_right)
    yield tiles({**scores, "top1": float(is_right.mean()), "ece": bins.ece})

    examples = counts[1].sum(1)[: len(names)]
    present = [n for n in np.argsort(-examples, kind="stable") if examples[n]]
    lines = [_curve("all classes", GREY, counts.sum(1))] if present else []
    lines += [_curve(names[n], x, counts[:, n]) for n, x in zip(present, COLOURS, strict=False)]
    yield tag(
        "div.charts",
        charts.in_unit_square("Precision and recall", "recall", "precision", lines),
        charts.reliability(bins, "confidence in the top class", "accuracy"),
    )
    if present:
        yield _by_class({names[n]: _outcomes(counts[:, n]) for n in sorted(present)}, "ap")

    errors, names = np.abs(chance - is_true), [*names, _SPARE]
    wrong = np.flatnonzero((chance >= 0.5) != is_true)
    verdicts = {
        int(ids[n]): [
            ("missed" if is_true[n] else "said", names[min(classes[n], len(names) - 1)], chance[n])
        ]
        for n in wrong[np.argsort(-errors[wrong], kind="stable")][:MISTAKES]
    }
    yield from _mistakes(verdicts, len(wrong), source)


def _scored(run: Run, evaluator: Evaluation) -> Iterator[Scored]:
    for batch, found in evaluator.predictions():
        labels, logits = batch["label"], found["logits"]
        counts = batch["valid"] & (labels.ndim == 2 or labels >= 0)
        if not np.isfinite(logits[counts]).all():
            raise RunError("The logits are not finite. Try an earlier checkpoint, with --step.")
        yield Scored(*(x[counts] for x in (batch["id"], labels, logits, found["probabilities"])))


def _columns(parts: Iterable[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    """Each batch is cut down first: with 21,000 classes, all the logits would not fit."""
    columns = [np.concatenate(each) for each in zip(*parts, strict=True)]
    if not len(columns[0]):
        raise RunError("No example has a label. Give --data with labelled ones.")
    return columns


def _matrix(actual: np.ndarray, guessed: np.ndarray, names: Sequence[str]) -> Html:
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (actual, guessed), 1)

    def cell(row: int, column: int) -> Html:
        if not (count := counts[row, column]):
            return tag("td.none", "0")
        opacity = round(40 + 170 * count / counts[row].sum())
        shade = f"{COLOURS[0 if row == column else 3]}{opacity:02x}"
        return tag("td", str(count), style=f"background:{shade}")

    ids = range(len(names))
    turned = "span.turned" if max(map(len, names)) > 3 else "span"
    head = tag("tr", tag("th"), *(tag("th", tag(turned, x, title=x)) for x in names))
    rows = (
        tag("tr", tag("th", tag("span", name, title=name)), *(cell(row, n) for n in ids))
        for row, name in enumerate(names)
    )
    return tag(
        "figure",
        tag("figcaption", "Confusion matrix"),
        tag("div.scroll", tag("table.matrix", tag("thead", head), tag("tbody", *rows))),
        note("Rows are the true classes, and columns the predicted."),
    )


def _commonest(actual: np.ndarray, guessed: np.ndarray, names: Sequence[str]) -> Iterator[Html]:
    pairs = collections.Counter(zip(actual.tolist(), guessed.tolist(), strict=True))
    if rows := [(names[a], names[b], count) for (a, b), count in pairs.most_common(10)]:
        listed = table(("true class", "predicted", "times"), rows)
        yield tag("figure", tag("figcaption", "Commonest confusions"), listed)


def _by_class(rows: dict[str, dict[str, float | None]], score: str) -> Html:
    names, title = list(rows), "Scores by class"
    if len(names) > MAX_ROWS:
        title = f"The {MAX_ROWS} of {len(names):,} classes with the lowest {score}"
        names = sorted(names, key=lambda name: rows[name][score] or 0)[:MAX_ROWS]
    return folded(title, table(("class", *rows[names[0]]), ((x, *rows[x].values()) for x in names)))


def _curve(name: str, colour: str, counts: np.ndarray) -> Line:
    """`counts` are the negatives and the positives in each bin of probability."""
    negatives, positives = counts[:, counts.any(0)][:, ::-1].cumsum(1)
    recall, precision = positives / positives[-1], positives / (positives + negatives)
    # Steps, whose area is the average precision.
    across = np.repeat([0, *recall], 2)[1:-1]
    return Line(f"{name}, ap {_outcomes(counts)['ap']:.4f}", colour, across, precision.repeat(2))


def _outcomes(counts: np.ndarray) -> dict[str, float | None]:
    (_, false), (missed, found) = counts.reshape(2, 2, BINS // 2).sum(2).tolist()
    ap = PrecisionRecall(counts[:, None]).compute()["micro_ap"]
    return {"ap": ap, "found at 0.5": found, "missed": missed, "wrongly said": false}


def _mistakes(
    verdicts: dict[int, list[tuple[str, str, float]]], wrong: int, source: Source
) -> Iterator[Html]:
    def card(index: int) -> Html:
        lines = (
            tag("p", tag("small", f"{word} "), tag("b", name), tag("small", f" {chance:.2f}"))
            for word, name, chance in verdicts[index]
        )
        caption = tag("figcaption", *lines, note(name_of(source, index)))
        return tag("figure", thumbnail(source, index), caption)

    yield tag("h3", "Worst mistakes")
    if not wrong:
        yield note("There are none.")
        return
    yield note(f"{len(verdicts)} of {wrong:,}, the surest first, with the model's probabilities.")
    yield tag("div.cards", *map(card, verdicts))
