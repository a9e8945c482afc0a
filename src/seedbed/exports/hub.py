"""A folder in the layout of the Hugging Face hub, which timm or Transformers loads."""

import json
import logging
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import safetensors.numpy
from PIL import Image

from seedbed.checkpoints.state import TrainState
from seedbed.config import assets
from seedbed.config.inspection import differences
from seedbed.errors import InputError, UnsupportedError, some_of
from seedbed.exports.checking import MismatchError, check
from seedbed.exports.example import worked_example
from seedbed.exports.files import safetensors_metadata
from seedbed.exports.served import Served
from seedbed.nn import Blueprint
from seedbed.pretrained import HubConverter, HubFiles
from seedbed.pretrained.formats.hub import HubModel
from seedbed.pretrained.formats.repository import CONFIG, WEIGHTS
from seedbed.pretrained.misfits import describe_misfits, find_misfits
from seedbed.pretrained.registry import hub_converters
from seedbed.scores import Scores, to_json
from seedbed.storage import Location
from seedbed.storage.location import delete
from seedbed.storage.outputs import OutputFile, OutputKind, output_folder
from seedbed.task import TaskConfig
from seedbed.task.embedding import EMBEDDING

logger = logging.getLogger(__name__)

DESCRIPTION = "seedbed.json"

_FILES_KEY = "seedbed_files"
"""The entry of the weights' metadata that lists the export's files, and so marks it as one."""
_ADVICE = "Use another --format."


def earlier_files(target: Location) -> list[str]:
    """Returns the files of an earlier export in the folder. It refuses one with another model."""
    folder = output_folder(target)
    weights = folder / WEIGHTS
    if weights.is_file() and (listed := safetensors_metadata(weights).get(_FILES_KEY)):
        return [WEIGHTS, *(x for x in str(listed).split() if re.fullmatch(r"\w+\.json", x))]
    for name in (WEIGHTS, CONFIG):
        _file(folder, name, is_ours=False)
    return []


def write_hub_folder(folder: Location, model: Served, about: Scores) -> Location:
    """Converts the model, reads the result back to check it, and only then fills the folder."""
    task = model.config.task.to_tree()
    arrays = {path: np.asarray(x) for path, x in model.unpadded_weights().items()}
    for converter in hub_converters():
        if files := converter.export(task, arrays):
            break
    else:
        raise UnsupportedError(
            "Neither timm nor Transformers has this model. --format hf is for the image "
            "classifiers with a plain head, the DETRs and the language models that Seedbed reads "
            f"from them. {_ADVICE}"
        )
    names = [WEIGHTS, *sorted(files.documents.keys() - {CONFIG}), DESCRIPTION, CONFIG]
    earlier = earlier_files(folder)
    outputs = [_file(folder, name, name in earlier) for name in names]
    with tempfile.TemporaryDirectory() as scratch:
        _save(files, Path(scratch), names)
        exported = _checked(Path(scratch), converter, model)
        raw, inputs = model.example
        if raw and not _prepare_alike(model, exported, raw):
            logger.warning(
                "The library has no resizing exactly like this run's, so the export names the "
                "nearest. The model is the same, but its results on a file can differ. "
                "`seedbed eval %s --data PATH` scores it as the library would.",
                folder,
            )
        example = converter.exported_example(task, inputs, model.run(inputs))
        about = {key: x for key, x in about.items() if key != assets.METADATA_KEY}
        about["example"] = worked_example(raw, *example)
        Path(scratch, DESCRIPTION).write_text(to_json(about), encoding="utf-8")

        # No library loads a folder without its config, so that goes first and comes back last.
        delete(folder, [x for x in reversed(earlier) if x != WEIGHTS and (folder / x).is_file()])
        for output in outputs:
            with Path(scratch, output.path.name).open("rb") as source, output.writing() as stream:
                shutil.copyfileobj(source, stream)
    return folder


def _file(folder: Location, name: str, is_ours: bool) -> OutputFile:
    return OutputFile(folder / name, OutputKind("part of an hf export", lambda _: is_ours))


def _save(files: HubFiles, folder: Path, names: list[str]) -> None:
    tensors = {name: np.asarray(x, order="C") for name, x in files.tensors.items()}
    metadata = {"format": "pt", _FILES_KEY: " ".join(names)}
    safetensors.numpy.save_file(tensors, folder / WEIGHTS, metadata)
    for name, document in files.documents.items():
        text = json.dumps(document, indent=2, ensure_ascii=False)
        (folder / name).write_text(text + "\n", encoding="utf-8")


def _checked(folder: Path, converter: HubConverter, model: Served) -> Served:
    """Reads the folder as any published model is read, and compares it with the run."""
    ours = model.config.task
    try:
        published = HubModel(str(folder)).read({})
    except (InputError, UnsupportedError) as error:
        _refuse(ours, ours, str(error).removeprefix(str(folder)).strip("/:. "))
    unwritten = {name: ours.to_tree()[name] for name in converter.unwritten}
    task = TaskConfig.model_validate(published.task | unwritten)
    blueprint = Blueprint(task.build().build_model)
    parts = (blueprint.param_shapes, blueprint.buffer_shapes)
    shapes = {path: x.shape for part in parts for path, x in part.items()}
    if misfits := find_misfits(published.arrays, shapes):
        _refuse(ours, task, describe_misfits(misfits))
    params, buffers = ({path: published.arrays[path] for path in part} for part in parts)
    exported = model.with_model(task, TrainState(params, buffers))
    try:
        check(model, exported.run, "the folder's model", ignored=[EMBEDDING])
    except MismatchError:
        _refuse(ours, task, "its outputs are not the run's")
    return exported


def _refuse(ours: TaskConfig, nearest: TaskConfig, cause: str) -> NoReturn:
    changes = [
        f"task.{each.key}={json.dumps(each.old)}"
        for each in differences(ours, nearest)
        if each.is_under("backbone", *ours.warm_start.architecture)
        and not each.is_under(*ours.training_only)
        and each.old is not None
    ]
    if changes:
        cause += f". It may lack {some_of(changes)}"
    raise UnsupportedError(f"The library's nearest model is not this one: {cause}. {_ADVICE}")


def _prepare_alike(model: Served, exported: Served, raw: Sequence[Any]) -> bool:
    # The libraries halve an odd margin differently, which shows only at some widths.
    images = [x for x in raw if isinstance(x, Image.Image)]
    raw = [*raw, *(x.crop((cut, 0, *x.size)) for x in images for cut in range(1, 6))]
    ours, theirs = model.prepare(raw), exported.prepare(raw)
    return all(x.shape == theirs[k].shape and np.allclose(x, theirs[k]) for k, x in ours.items())
