"""The optional protocol of a task whose settings refer to files, such as a tokenizer."""

from typing import Any, Protocol, Self, runtime_checkable


@runtime_checkable
class HasAssets(Protocol):
    """A `TaskConfig` with files that are stored in its run and in its exports.

    It names each by the hash that `seedbed.config.assets.keep` returns, in a setting `sha256`.
    """

    def assets(self) -> dict[str, str]:
        """Returns the text of each file by its name."""

    def with_assets_of(self, stored: Any) -> Self:
        """Takes the assets of the run that is continued, unless the settings ask for others."""

    def without_asset_paths(self) -> Self:
        """Forgets where on this machine the assets came from, for an export."""
