"""The inspection, from the path to the report."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from seedbed.config.trust import trusting
from seedbed.data import findings
from seedbed.data.findings import Finding
from seedbed.data.loader import default_workers
from seedbed.data.sequences.documents import Documents
from seedbed.data.tables.rows import Rows
from seedbed.data.unreadable import UnreadableRecords
from seedbed.errors import DataError, InputError, some_of
from seedbed.importers.translate import ImportOptions
from seedbed.inspection import classes, examples, tables
from seedbed.inspection.destination import destination, save
from seedbed.inspection.duplicates import copies_among
from seedbed.inspection.opening import Config, Opened, Split, open_data, stated_task
from seedbed.inspection.records import Scan, scan_records
from seedbed.inspection.report import DataReport, SplitReport
from seedbed.inspection.sheet import draw_sheet
from seedbed.resolve.experiment import in_our_terms
from seedbed.storage import Location
from seedbed.task import TaskConfig
from seedbed.tasks.classification.config import ClassificationConfig
from seedbed.tasks.sequence.config import SequenceConfig

logger = logging.getLogger(__name__)

_WITHOUT_PICTURES = {
    "table": "table",
    "text": "text",
    "token_arrays": "tokens",
    "token_records": "tokens",
}
"""Kinds of data, by format."""


def inspect_data(
    path: str | Path,
    *overrides: str,
    config: Config | None = None,
    output: str | Location | None = None,
    max_examples: int | None = None,
    base: str | None = None,
    allow: Sequence[str] = (),
    as_upstream: bool = False,
    trust_code: bool = False,
) -> DataReport:
    """Reads a data set as `config` would, or else the quick recipe of its kind.

    Pictures get a contact sheet in the file `output`, by default contact_sheet.png.
    `max_examples` limits what is decoded of each split.
    """
    if max_examples is not None and max_examples < 1:
        raise InputError("--max-examples must be 1 or more.")
    ours: Config | None = None
    changes: Sequence[str] = overrides
    if config is not None:
        ours, changes = in_our_terms(config, changes, ImportOptions(base, allow, as_upstream))
    elif base or allow or as_upstream:
        raise InputError("--base, --allow and --as-upstream go with --config.")
    root = Path(os.path.abspath(os.path.expanduser(path)))

    with findings.collecting() as found, trusting(trust_code):
        opened = open_data(path, ours, changes, max_examples)
        if not opened.splits:
            faults = some_of([x for x in found if found[x].is_refused], separator="\n")
            hint = f"\nIt was read as {opened.recipe} would; --config CONFIG reads it another way."
            raise DataError(faults + hint * bool(opened.recipe))
        kind, first = _kind(opened.first), opened.first.source
        target = None
        if kind not in _WITHOUT_PICTURES.values():
            target = destination(output, root, (x.source for x in opened.splits.values()))
        elif output is not None:
            raise InputError(f"{root}: has no pictures for a contact sheet. Leave out -o.")
        task = _accepted(opened, changes)
        if isinstance(first, Rows):
            splits = _survey_tables(opened, max_examples)
        else:
            splits = _survey(opened, task, max_examples)

    return DataReport(
        path=root,
        kind=kind,
        recipe=opened.recipe or (str(config) if isinstance(config, str | Path) else None),
        splits=splits,
        findings=sorted(found.values(), key=lambda x: get_args(findings.Kind).index(x.kind)),
        columns=tables.roles_in(first.schema) if isinstance(first, Rows) else {},
        samples=_samples(opened, task) if kind in _WITHOUT_PICTURES.values() else [],
        contact_sheet=target and _write_sheet(opened, task, target),
    )


def _kind(split: Split) -> str:
    if catalogue := split.source.catalogue:
        return "masks" if catalogue.masks.any() else "boxes"
    return _WITHOUT_PICTURES.get(split.format, "videos" if split.source.has_videos else "images")


def _accepted(opened: Opened, overrides: Sequence[str]) -> TaskConfig | None:
    """Puts the data through the checks that come before a run. None if no task can be made."""
    task, train = None, opened.first.source
    sources = {name: split.source for name, split in opened.splits.items()}
    with findings.passing("refusal"):
        stated = stated_task(opened.experiment, train, overrides)
        if isinstance(stated, ClassificationConfig):
            findings.add(classes.out_of_range(sources, stated))
        task = stated.for_data(train)
        findings.sound("refusal", sources.values(), task.build().check_split)
    return task


def _survey(opened: Opened, task: TaskConfig | None, limit: int | None) -> dict[str, SplitReport]:
    data, scans = opened.experiment.data, {}
    for name, split in opened.splits.items():
        # A copied text is one finding, not one for each of its windows.
        source = split.stored if isinstance(split.stored, Documents) else split.source
        scans[name] = scan = scan_records(name, source, limit, data.workers or default_workers())
        causes = {source.place(index): cause for index, cause in scan.unreadable.items()}
        findings.add(Finding("unreadable", f"{x} {cause}.", [x]) for x, cause in causes.items())
        with findings.passing("refusal"):
            UnreadableRecords(source, data.max_unreadable, "", known=scan.unreadable).add({})
    findings.add(classes.absent_from_training({k: x.source for k, x in scans.items()}, task))
    findings.add(copies_among(scans))
    return {name: _summary(opened.splits[name], scan, task) for name, scan in scans.items()}


def _summary(split: Split, scan: Scan, task: TaskConfig | None) -> SplitReport:
    totals = {}
    if isinstance(split.stored, Documents):
        totals = {"tokens": int(split.stored.lengths.sum()), "windows": len(split.source)}
    elif catalogue := split.source.catalogue:
        objects = sum(map(len, catalogue.contents))
        totals = {
            "objects": objects,
            "crowds": objects - int(catalogue.counts.sum()),
            "masks": int(catalogue.masks.sum()),
            "without_objects": sum(not each for each in catalogue.contents),
        }
    read, balance = len(scan.indices) + len(scan.unreadable), classes.balance(split.source, task)
    return SplitReport(
        split.format, len(scan.source), read, len(scan.unreadable), balance, scan.sizes, totals
    )


def _survey_tables(opened: Opened, limit: int | None) -> dict[str, SplitReport]:
    scans = {
        name: tables.scan_table(split.source, limit, is_cut=not opened.experiment.data.holdout)
        for name, split in opened.splits.items()
        if isinstance(split.source, Rows)
    }
    findings.add(tables.shared_rows(scans))
    return {name: scan.report for name, scan in scans.items()}


def _samples(opened: Opened, task: TaskConfig | None) -> list[dict[str, Any]]:
    _, stored, source = opened.first
    if isinstance(source, Rows):
        return tables.first_rows(source, stored)
    try:
        seed = opened.experiment.seed
        return examples.texts(task, source, seed) if isinstance(task, SequenceConfig) else []
    except DataError:  # It is among the refusals.
        return []


def _write_sheet(opened: Opened, task: TaskConfig | None, target: Location) -> Location | None:
    if isinstance(stated := opened.experiment.task, ClassificationConfig):
        task = task or stated.for_fake_data()  # Its pictures do not depend on the classes.
        if stated.mix:
            logger.info("The contact sheet is made before task.mix, which works on whole batches.")
    if not (tiles := task and examples.tiles(task, opened.first.source, opened.experiment.seed)):
        logger.warning("There is no contact sheet, as no example can be made.")
        return None
    save(draw_sheet(tiles), target)
    return target
