"""Trains the two language-model recipes on Tiny Shakespeare, and scores all of its last tenth.

    python benchmarks/language_models.py shakespeare --out runs

The folder holds train.txt and validation.txt, split as nanoGPT splits the text. Each recipe runs as
it is, in a process of its own, and is scored at its last step, so the validation text selects
nothing. One line of JSON is printed for each.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

NANOGPT_LOSS = 1.88
"""The validation loss in nats that nanoGPT's README gives for its CPU example."""

PUBLISHED = "hf:distilbert/distilgpt2"
AS_FINE_TUNED = (
    "task.tokens.length=512",
    "task.tokens.adds_start=true",
    "task.tokens.adds_end=true",
)
"""With these, the published model scores the same tokens as the fine-tuned one."""
SCORES = ("loss", "bits_per_byte", "perplexity")


def seedbed(*arguments: object) -> tuple[str, dict[str, float]]:
    """Runs a command, and returns its output and the minutes that it took."""
    started, used = time.monotonic(), cpu_seconds()
    command = [sys.executable, "-m", "seedbed", *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    minutes = {"minutes": (time.monotonic() - started) / 60, "cpu": (cpu_seconds() - used) / 60}
    return output, {name: round(value, 2) for name, value in minutes.items()}


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def scores_of(model: object, data: Path, *overrides: str) -> dict[str, float]:
    output, _ = seedbed("eval", model, *overrides, "--data", data / "validation.txt", "--json")
    scores = json.loads(output.splitlines()[-1])
    return {name: round(scores[name], 4) for name in SCORES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the runs")
    parser.add_argument("--only", choices=("quick_gpt", "finetune_lm"))
    options = parser.parse_args()
    for recipe in [options.only] if options.only else ["quick_gpt", "finetune_lm"]:
        run = options.out / recipe
        if run.exists():
            parser.error(f"{run} exists, so its training would be resumed and not timed.")
        _, training = seedbed("train", recipe, "--data", options.data, "--out", run)
        result = {"recipe": recipe, "training": training, "after": scores_of(run, options.data)}
        if recipe == "quick_gpt":
            result["nanogpt"] = {"loss": NANOGPT_LOSS}
        else:
            result["before"] = scores_of(PUBLISHED, options.data, *AS_FINE_TUNED)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
