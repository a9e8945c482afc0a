"""A safetensors export, used as the run that it came from is."""

from collections.abc import Sequence
from pathlib import Path

from seedbed.checkpoints.tensor_file import read_tensors
from seedbed.config.validation import validate
from seedbed.config.yaml_io import parse_yaml
from seedbed.errors import InputError
from seedbed.runs.published import LoneWeights
from seedbed.runs.run import Weights
from seedbed.training.experiment import Experiment
from seedbed.training.folder import Step


class ExportedModel(LoneWeights):
    def __init__(
        self,
        file: str | Path,
        overrides: Sequence[str] = (),
        step: Step = "last",
        weights: Weights | None = None,
    ) -> None:
        arrays, about = read_tensors(Path(file))
        if "config" not in about or not about.get("step", "").isdecimal():
            raise InputError(
                f"{file}: was not written by `seedbed export`, so its model is not known. Train "
                f"from it, with init.weights={file}."
            )
        kind: Weights = "ema" if about.get("weights") == "ema" else "raw"
        super().__init__(Path(file), int(about["step"]), kind)
        self._read(step, weights)
        self._configure(validate(parse_yaml(about["config"], str(file)), Experiment), overrides)
        self._hold(arrays)
