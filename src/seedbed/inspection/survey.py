"""Runs the whole inspection, from opening a path to returning its report."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from seedbed.config.python_values import Override, override_texts
from seedbed.config.trust import trusting
from seedbed.data import findings
from seedbed.data.findings import Finding
from seedbed.data.image_decoding import decoding_as
from seedbed.data.loader import default_workers
from seedbed.data.pixel_survey import check_decoding
from seedbed.data.python_data import Data, data_path
from seedbed.data.sequences.documents import Documents
from seedbed.data.sequences.packed import Packed
from seedbed.data.tables.rows import Rows
from seedbed.data.unreadable import UnreadableRecords
from seedbed.errors import DataError, InputError, some_of
from seedbed.importers.translate import ImportOptions
from seedbed.inspection import classes, examples, tables
from seedbed.inspection.destination import destination, save
from seedbed.inspection.duplicates import copies_among
from seedbed.inspection.opening import Opened, Split, open_data, stated_task
from seedbed.inspection.records import Scan, scan_records
from seedbed.inspection.report import DataReport, SplitReport
from seedbed.inspection.sheet import draw_sheet
from seedbed.logs import quiet_libraries
from seedbed.resolve.reading import ConfigLike, import_if_foreign
from seedbed.storage import Location, locate
from seedbed.task import ChecksLabels, PreviewsWithoutLabels, TaskConfig
from seedbed.task.decoding import with_decoding_for

logger = logging.getLogger(__name__)


@quiet_libraries()
def inspect_data(
    path: Data,
    *overrides: Override,
    config: ConfigLike | None = None,
    output: str | Location | None = None,
    max_examples: int | None = None,
    base: str | None = None,
    allow: Sequence[str] = (),
    as_upstream: bool = False,
    trust_code: bool = False,
) -> DataReport:
    """Inspects a data set, which is read as `config` or else its usual recipe would read it.

    A data set of pictures gets a contact sheet in the file `output`, by default contact_sheet.png.
    `max_examples` limits how many records of each split are decoded.
    """
    if max_examples is not None and max_examples < 1:
        raise InputError("--max-examples must be 1 or more.")
    own_config: ConfigLike | None = None
    changes: Sequence[str] = override_texts(overrides)
    if config is not None:
        own_config, changes = import_if_foreign(
            config, changes, ImportOptions(base, allow, as_upstream)
        )
    elif base or allow or as_upstream:
        raise InputError("--base, --allow and --as-upstream go with --config.")
    path = data_path(path)
    root = locate(str(path))
    if isinstance(root, Path):
        root = Path(os.path.abspath(root))

    with findings.collecting() as found, trusting(trust_code):
        opened = open_data(path, own_config, changes, max_examples)
        if not opened.splits:
            faults = some_of([x for x in found if found[x].is_refused], separator="\n")
            if opened.recipe:
                faults += (
                    f"\nIt was read as {opened.recipe} would; --config CONFIG reads it another way."
                )
            raise DataError(faults)
        first, has_pictures = opened.first.source, opened.first.has_pictures
        target = None
        if has_pictures:
            target = destination(output, root, (x.source for x in opened.splits.values()))
        elif output is not None:
            raise InputError(f"{root}: has no pictures for a contact sheet. Leave out -o.")
        fitted = with_decoding_for(opened.experiment.task, first, warns=False)
        opened = opened._replace(experiment=opened.experiment.replace(task=fitted))
        task = _checked_task(opened, changes)
        if isinstance(first, Rows):
            splits = _survey_tables(opened, max_examples)
        else:
            splits = _survey(opened, task, max_examples)

    recipe = opened.recipe
    if recipe is None and isinstance(config, str | Path):
        recipe = str(config)
    return DataReport(
        path=root,
        kind=opened.first.kind,
        recipe=recipe,
        splits=splits,
        findings=sorted(found.values(), key=lambda x: get_args(findings.Kind).index(x.kind)),
        columns=first.schema.roles() if isinstance(first, Rows) else {},
        samples=[] if has_pictures else _samples(opened, task),
        contact_sheet=None if target is None else _write_sheet(opened, task, target),
    )


def _checked_task(opened: Opened, overrides: Sequence[str]) -> TaskConfig | None:
    """Runs the checks that precede training. Returns the fitted task, or None if that fails."""
    task = None
    train = opened.first.source
    sources = {name: split.source for name, split in opened.splits.items()}
    with findings.recording_errors("refusal"):
        stated = stated_task(opened.experiment, train, overrides)
        if isinstance(stated, ChecksLabels):
            findings.add(stated.label_findings(sources))
        with decoding_as(stated.image_decoding):
            task = stated.for_data(train)
        findings.read_each("refusal", sources.values(), task.build().check_split)
    return task


def _survey(opened: Opened, task: TaskConfig | None, limit: int | None) -> dict[str, SplitReport]:
    """Decodes each split, notes its faults, and returns its summary."""
    data = opened.experiment.data
    decoding = opened.experiment.task.image_decoding
    scans = {}
    for name, split in opened.splits.items():
        # A copied text is one finding, not one for each of its windows.
        source = split.stored if isinstance(split.stored, Documents) else split.source
        scan = scan_records(name, source, limit, data.workers or default_workers(), decoding)
        check_decoding(decoding, source, scan.unusual_images)
        scans[name] = scan
        causes = {source.place(index): cause for index, cause in scan.unreadable.items()}
        findings.add(Finding("unreadable", f"{x} {cause}.", [x]) for x, cause in causes.items())
        with findings.recording_errors("refusal"):
            UnreadableRecords(source, data.max_unreadable, "", known=scan.unreadable).add({})
    sources = {name: scan.source for name, scan in scans.items()}
    findings.add(classes.absent_from_training(sources, task))
    findings.add(copies_among(scans))
    return {name: _summary(opened.splits[name], scan, task) for name, scan in scans.items()}


def _summary(split: Split, scan: Scan, task: TaskConfig | None) -> SplitReport:
    totals = {}
    if isinstance(packed := split.source, Packed):
        if packed.split.documents.holds_text:
            totals["bytes"] = int(packed.split.runs.lengths.sum())
        totals |= {"tokens": packed.token_count, "padding": packed.padding, "windows": len(packed)}
    elif isinstance(split.stored, Documents):
        totals = {"tokens": int(split.stored.lengths.sum()), "windows": len(split.source)}
    elif catalogue := split.source.catalogue:
        objects = sum(map(len, catalogue.contents))
        totals = {
            "objects": objects,
            "crowds": objects - int(catalogue.counts.sum()),
            "masks": int(catalogue.masks.sum()),
            "without_objects": sum(not each for each in catalogue.contents),
        }
    return SplitReport(
        format=split.format,
        examples=len(scan.source),
        read=len(scan.indices) + len(scan.unreadable),
        unreadable=len(scan.unreadable),
        classes=classes.class_counts(split.source, task),
        sizes=scan.sizes,
        totals=totals,
    )


def _survey_tables(opened: Opened, limit: int | None) -> dict[str, SplitReport]:
    scans = {
        name: tables.scan_table(
            split.source, limit, is_cut=not opened.experiment.data.held_out_share
        )
        for name, split in opened.splits.items()
        if isinstance(split.source, Rows)
    }
    findings.add(tables.shared_rows(scans))
    return {name: scan.report for name, scan in scans.items()}


def _samples(opened: Opened, task: TaskConfig | None) -> list[dict[str, Any]]:
    """Returns a few decoded rows or texts, for data that has no pictures."""
    source = opened.first.source
    if isinstance(source, Rows):
        return tables.first_rows(source, opened.first.stored)
    if task is None:
        return []
    try:
        return examples.texts(task, source, opened.experiment.seed)
    except DataError:  # It is already among the refusals.
        return []


def _write_sheet(opened: Opened, task: TaskConfig | None, target: Location) -> Location | None:
    """Writes the contact sheet, and returns its location if there is one."""
    if isinstance(stated := task or opened.experiment.task, PreviewsWithoutLabels):
        task = stated.for_unlabelled_preview()
    tiles = examples.tiles(task, opened.first.source, opened.experiment.seed) if task else []
    if not tiles:
        logger.warning("There is no contact sheet, as no example with a picture can be made.")
        return None
    save(draw_sheet(tiles), target)
    return target
