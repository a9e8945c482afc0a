"""A safetensors export, used as the run that it came from is."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

from seedbed.checkpoints.tensor_file import read_tensors
from seedbed.config.trust import trusting
from seedbed.data import SourceConfig
from seedbed.data.membership import Membership
from seedbed.errors import InputError
from seedbed.runs.published import LoneWeights
from seedbed.runs.run import Weights
from seedbed.training.folder import Step
from seedbed.training.stored_config import config_for_model
from seedbed.training.stored_data import recognise_membership


class ExportedModel(LoneWeights):
    def __init__(
        self,
        file: str | Path,
        overrides: Sequence[str] = (),
        step: Step = "last",
        weights: Weights | None = None,
        *,
        trust_code: bool = False,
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
        with trusting(trust_code):
            self._configure(config_for_model(about["config"], str(file)), overrides)
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            self._fingerprints = dict(json.loads(about.get("training_data", "{}")))
            self._compare_code(json.loads(about.get("code", "{}")))
        self._hold(arrays)

    def _membership(self, moved_to: Sequence[SourceConfig | None]) -> Membership:
        """An export names no paths, but recognises its training data if that is unchanged."""
        if "records" not in self._fingerprints:
            return super()._membership(moved_to)
        return recognise_membership(self._fingerprints, self._stored_config, moved_to)
