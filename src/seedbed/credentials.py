"""Masks passwords and tokens in whatever is stored or shown."""

import re
from collections.abc import Iterator
from typing import Any

MASK = "***"

_SCHEME = r"(?<![A-Za-z0-9+.-])[A-Za-z][A-Za-z0-9+.-]{0,40}://"
# A password may hold an unescaped / or @. Digits up to a slash are a port instead.
_USER_AND_PASSWORD = re.compile(rf"({_SCHEME})[^\s/:\[]{{0,256}}:(?![0-9]+/)\S{{0,4096}}@")
# Web services take a token in place of the user's name.
_LONE_TOKEN = re.compile(r"(https?://)[^\s/:?#]{1,4096}@", re.IGNORECASE)
_PARAMETER = re.compile(
    r"([?&;#][\w.-]{0,40}?(?:token|password|passwd|pwd|secret|key|sig|signature|credential|auth)=)"
    r"[^\s&;#'\"]+",
    re.IGNORECASE,
)
_SECRET_SETTING = re.compile(
    r"(.*[_-])?(password|passwd|passphrase|secret|authorization|webhook(_url)?"
    r"|(api|access|secret|private)[_-]?key|(access|api|auth|bearer|bot|hf|session)[_-]?token)",
    re.IGNORECASE,
)


class Secret(str):
    """The value of a `pydantic.SecretStr` field, in a config's tree."""


def redact(text: str) -> str:
    """Returns the text with the credentials in its URLs masked."""
    if "://" not in text:
        return text
    for pattern in (_USER_AND_PASSWORD, _LONE_TOKEN):
        text = pattern.sub(rf"\1{MASK}@", text)
    return _PARAMETER.sub(rf"\1{MASK}", text)


def redact_override(override: str) -> str:
    """Returns a `key=value` argument for a message, masked from where a secret value starts."""
    for match in re.finditer(r"(?<![\w-])([\w-]+)[\"']?(=|: ?)", override):
        if _is_secret_name(match[1], in_task=override.startswith("task")):
            return f"{redact(override[: match.end()])}{MASK}"
    return redact(override)


def redact_tree(tree: Any, key: str = "", in_task: bool = False, in_user_type: bool = False) -> Any:
    """Returns a copy of a config's tree with its credentials masked.

    Besides URLs, this masks the settings of the user's own types that have names such as `api_key`.
    """
    if isinstance(tree, dict):
        is_user_type = ":" in str(tree.get("type", ""))
        # The mappings inside a task are keyed by the data's names, such as a column `password`.
        in_user_type = is_user_type or (in_user_type and not in_task)
        return {
            name: redact_tree(value, str(name), in_task or name == "task", in_user_type)
            for name, value in tree.items()
        }
    if isinstance(tree, list):
        # A task's lists hold classes and categories. Masking a URL there would change the model.
        return [
            x if in_task and type(x) is str else redact_tree(x, "", in_task, in_user_type)
            for x in tree
        ]
    if not isinstance(tree, str):
        return tree
    is_named = in_user_type and bool(tree) and _is_secret_name(key, in_task)
    return MASK if is_named or isinstance(tree, Secret) else redact(tree)


def masked_settings(tree: Any, prefix: str = "") -> Iterator[str]:
    """Yields the keys whose credential was masked when the config was stored, and so is missing."""
    for path, value in _texts(tree, prefix):
        is_in_url = "://" in value and (f"://{MASK}@" in value or f"={MASK}" in value)
        if is_in_url or (value == MASK and not path.startswith("task.")):
            yield path


def _is_secret_name(key: str, in_task: bool) -> bool:
    if _SECRET_SETTING.fullmatch(key):
        return True
    # A model's `class_token` and a corpus's `pad_token` are not secrets.
    symbols = ("bos", "eos", "pad", "unk", "sep", "cls", "mask", "start", "end", "stop")
    words = key.lower().split("_")
    return words[-1] == "token" and words[0] not in symbols and not in_task


def _texts(tree: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(tree, str):
        yield path, tree
    elif isinstance(tree, dict | list):
        children = tree.items() if isinstance(tree, dict) else enumerate(tree)
        for name, value in children:
            yield from _texts(value, f"{path}.{name}".lstrip("."))
