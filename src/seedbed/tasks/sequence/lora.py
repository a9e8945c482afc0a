"""Fine-tunes a language model by training only low-rank adapters on its dense layers."""

import re
from typing import Literal

from flax import nnx

from seedbed.config import Config, setting
from seedbed.errors import ConfigError
from seedbed.nn import Dense
from seedbed.nn.adapters import Adapter, freeze

Target = Literal["query", "key", "value", "out", "mlp"]


class Lora(Config):
    """Freezes the model, and trains an adapter on each target. An export has them merged."""

    rank: int = setting("The rank of each kernel's change.", default=8, gt=0, le=4096)
    alpha: float = setting("Each change is multiplied by `alpha / rank`.", default=16.0, gt=0)
    targets: tuple[Target, ...] = setting(
        "The layers of each block that get adapters: the attention's four projections, and all "
        "feed-forward layers as `mlp`.",
        default=("query", "key", "value", "out", "mlp"),
        min_length=1,
    )

    def adapt(self, model: nnx.Module) -> None:
        """Freezes every parameter of a newly built model, and adds the adapters."""
        parts = {"/".join(map(str, path)): part for path, part in nnx.iter_graph(model)}
        for part in parts.values():
            if isinstance(part, nnx.Param):
                freeze(part)
        dense = {path: part for path, part in parts.items() if isinstance(part, Dense)}
        for target in self.targets:
            pattern = r"(.*/)?mlp/\w+" if target == "mlp" else f"(.*/)?attention/(.*/)?{target}"
            layers = [layer for path, layer in dense.items() if re.fullmatch(pattern, path)]
            if not layers:
                raise ConfigError(
                    f"task.lora.targets: the model has no dense layer for {target}. Leave that "
                    "target out. Attention has such layers only with projections: dense."
                )
            for layer in layers:
                inputs, outputs = layer.kernel.shape
                adapter = Adapter(inputs, outputs, self.rank, self.alpha / self.rank)
                layer.adapter = nnx.data(adapter)
