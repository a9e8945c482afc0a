"""What each command prints on standard output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len
from rich.filesize import decimal

from seedbed.cli.terminal import print_error, printable
from seedbed.scores import Scores, summary, to_json
from seedbed.training.streams import tolerant_streams

if TYPE_CHECKING:
    from seedbed.importers.report import ImportReport
    from seedbed.runs import Run
    from seedbed.runs.sources import FolderSource
    from seedbed.training.check import CheckReport

_MAX_CLASS_ROWS = 30
_SHARES_BY_COLUMN = {
    "unseen": "share unseen in training",
    "unseen_or_rare": "share unseen or too rare to have been learned",
}


def print_recipes(recipes: Mapping[str, str]) -> None:
    """Prints each recipe with its description."""
    print_table(list(recipes.items()))


def print_check(report: CheckReport, as_json: bool) -> None:
    """Prints the report of `seedbed check`."""
    if as_json:
        print(to_json(report.to_tree()))
        return
    tensors = [
        (name, _shape(each.shape), "frozen" if each.frozen else f"{each.weight_decay:g}")
        for name, each in report.tensors.items()
    ]
    print_table([("Parameter", "Shape", "Decay"), *tensors])
    length = f"{report.steps:,} steps" if report.steps else "unknown without the data"
    if report.steps_per_epoch:
        length += f", {report.steps_per_epoch:,} per epoch"
    rates, table_rates = (
        "; ".join(f"{rate:.6g} after {done:,}" for done, rate in each.items())
        for each in (report.learning_rate, report.embedding_learning_rate)
    )
    flops = f"{report.flops_per_step / 1e9:,.2f} GFLOPs" if report.flops_per_step else "unknown"
    rows = [("Parameters", f"{report.parameters:,}, of which {report.decayed_parameters:,} decay")]
    if report.frozen_parameters:
        rows.append(("Frozen", f"{report.frozen_parameters:,}"))
    rows += [
        ("Buffers", f"{report.buffers:,}"),
        ("Batch", ", ".join(f"{name} {_shape(shape)}" for name, shape in report.batch.items())),
        ("Length", length),
        ("Learning rate", rates or "unknown without the data"),
    ]
    if table_rates:
        rows.append(("For embeddings", table_rates))
    memory = ", ".join(f"{part} {decimal(size)}" for part, size in report.memory_bytes.items())
    print()
    print_table([*rows, ("One step", flops), ("Memory", memory)])


def print_import(report: ImportReport, as_json: bool) -> None:
    """Prints every key of a foreign config, grouped by what became of it."""
    if as_json:
        print(to_json(report.to_tree()))
        return
    print(report.summary())
    for status in ("unsupported", "changed", "mapped", "inert"):
        rows = [
            (x.line, x.key, _brief(x.value), x.note) for x in report.findings if x.status == status
        ]
        if rows:
            print(f"\n{status}")
            print_table([("Line", "Key", "Value", "Note"), *rows])
    if report.assumed:
        assumed = [(key, _brief(value), note) for key, (value, note) in report.assumed.items()]
        print("\nassumed, from upstream's defaults")
        print_table([("Key", "Value", "Note"), *assumed])


def print_outcome(run: FolderSource) -> None:
    """Prints where training ended, its last scores, and whether a better checkpoint exists."""
    from seedbed.experiment.comparison import comparison_message  # It would slow --help.

    total, rows, status = run.config.clock().total_steps, run.metrics(), run.status()
    step = status["step"]
    state = "Finished" if status["state"] == "finished" else "Stopped"
    lines = [f"{state} at step {step} of {total}, in {run.path}"]
    lines += [summary(row) for row in rows if row["step"] == step and row["split"] != "train"]
    if comparison := comparison_message(run.path, run.config, rows, step):
        lines.append(f"Other commands use step {step} by default. {comparison}")
    with tolerant_streams():  # The run has succeeded, even if nobody reads this.
        print(printable("\n".join(lines)))


def print_watched(scores: Scores, as_json: bool) -> None:
    """Prints the scores of one checkpoint as soon as they are known."""
    line = printable(f"step {scores['step']}  {summary(scores)}")
    print(to_json(scores) if as_json else line, flush=True)


def print_scores(results: Sequence[Scores], as_json: bool) -> None:
    """Prints each set's scores, with a table for each of those that is not a single number."""
    for scores in results:
        print(to_json(scores) if as_json else printable(summary(scores)))
        if as_json:
            continue
        if by_share := scores.get("accuracy_at_coverage"):
            print_table([("coverage", *by_share), ("accuracy", *by_share.values())])
        ood_sets = {"others": scores} if "ood" in scores else {}
        ood_sets |= {f"in {name}": each for name, each in scores.get("ood_sets", {}).items()}
        for where, each in ood_sets.items():
            rows = [(name, *row.values()) for name, row in each["ood"].items()]
            print_table([(f"against {each['ood_examples']:,} {where}", *each["ood"]["msp"]), *rows])
        for key, heading in _SHARES_BY_COLUMN.items():
            shares = [(name, share) for name, share in scores.get(key, {}).items() if share]
            if shares:
                print_table([("column", heading), *sorted(shares, key=lambda row: -row[1])])
        if "per_class" in scores:
            _print_classes(scores["per_class"])


def print_prediction(run: Run, prediction: Scores, as_json: bool, min_score: float | None) -> None:
    """Prints one result as JSON, or as tab-separated lines."""
    from seedbed.task import ReportsPredictions  # It imports JAX, which would slow --help.

    if "error" in prediction:
        print_error(f"{prediction['file']} {prediction['error']}.")
    if as_json:
        print(to_json(prediction))
    elif "error" not in prediction:
        if isinstance(task := run.predictor.task, ReportsPredictions):
            rows = task.prediction_rows(prediction, min_score)
        else:
            rows = [
                tuple(x for k, x in prediction.items() if k != "class_id" and type(x) is not list)
            ]
        features = [f"{value:.7g}" for value in prediction.get("embedding", ())]
        for row in rows:
            print("\t".join([*map(_cell, row), *features]))


class SamplePrinter:
    """Prints each sample's text, or the file that holds it. The first text may come in pieces."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._streamed = 0

    def stream(self, piece: str) -> None:
        """Prints the next part of the first sample at once."""
        print(_printable_with_tabs(piece), end="", flush=True)
        self._streamed += len(piece)

    def finish(self, samples: Sequence[Scores]) -> None:
        """Prints everything that was not streamed."""
        for sample in samples:
            rest = (sample.get("file") or sample["text"])[self._streamed :]
            print(to_json(sample) if self._as_json else _printable_with_tabs(rest))
            self._streamed = 0


def _printable_with_tabs(text: str) -> str:
    return "\t".join(map(printable, text.split("\t")))


def _print_classes(per_class: Mapping[str, Scores]) -> None:
    score = "f1" if "f1" in next(iter(per_class.values())) else "ap"
    names = [name for name, row in per_class.items() if row[score] is not None]
    if len(names) > _MAX_CLASS_ROWS:
        print(
            f"The {_MAX_CLASS_ROWS} classes of lowest {score.upper()}; "
            f"--json has all {len(names):,}:"
        )
        names = sorted(names, key=lambda name: per_class[name][score])[:_MAX_CLASS_ROWS]
    header = ("class", *next(iter(per_class.values())))
    print_table([header, *((name, *per_class[name].values()) for name in names)])
    print()


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    """Prints rows in aligned columns. No cell is wrapped or cut, so the output can be searched."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [text + " " * (n - cell_len(text)) for text, n in zip(row, widths, strict=True)]
        print("  ".join(padded).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "-" if value is None else printable(str(value)).replace("\n", "\\n")


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) and value else to_json(value)
    return text if len(text) <= 32 else f"...{text[-29:]}"


def _shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
