"""Prints inert-keys.md: python docs/make_inert_keys.py AXLEARN GARDEN GIN BASELINES"""

import collections
import re
import sys
from collections.abc import Iterator

import seedbed

INTRODUCTION = """\
# Inert keys

The keys that [importing](importing.md) sets aside, with the reasons, for AXLearn's ResNet-50 golden
config, a full dump of Model Garden's Darknet53, Trax's ImageNet64 Reformer and Uncertainty
Baselines' `jft300m_vit_l32_heteroscedastic_finetune_cifar10.py`.
`docs/make_inert_keys.py` generates this page. A key's status can depend on its value. If one of
these can change a result, that is a bug."""


def sections(file: str) -> Iterator[str]:
    report, keys_by_reason = seedbed.import_config(file), collections.defaultdict(dict)
    for finding in report.findings:
        if finding.status == "inert":
            keys_by_reason[finding.note][re.sub(r"\[[^\]]*\]", "[]", finding.key)] = None
    yield f"## `{report.dialect}`"
    for reason, keys in keys_by_reason.items():
        yield f"{reason}\n\n" + "\n".join(f"- `{key}`" for key in keys)


def page(files: list[str]) -> str:
    return "\n\n".join([INTRODUCTION, *(part for file in files for part in sections(file))]) + "\n"


if __name__ == "__main__":
    print(page(sys.argv[1:]), end="")
