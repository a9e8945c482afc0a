"""Follows each migration guide on a checkpoint that upstream wrote."""

import re
import shutil

import numpy as np
import pytest
import sentencepiece
from axlearn_runs import axlearn_runs
from baselines_configs import written
from manual_pages import MIGRATION_GUIDES, commands_in
from parity.packed_checkpoints import unpack
from PIL import Image
from support import COLOURS, TESTS, reference, run_cli, write_class_folders

REFERENCE = TESTS / "parity/reference"


def write_corpus(folder, train, validation):
    folder.mkdir()
    np.save(folder / "train.npy", np.int32(train))
    np.save(folder / "validation.npy", np.int32(validation))


def axlearn(folder, made_once):
    trainer = shutil.copytree(axlearn_runs(made_once) / "fuji_v2", folder / "trainer_dir")
    (trainer / "config.txt").rename(trainer / "trainer_config")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["abc def gh"]),
        model_prefix=str(folder / "bpe_32k_c4"),
        model_type="bpe",
        vocab_size=12,
        minloglevel=2,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
    )
    # The first is the batch that make_axlearn_reference.py scored.
    scored, other = (np.random.default_rng(n).integers(1, 12, (2, 8), np.int32) for n in (0, 1))
    write_corpus(folder / "corpus", other, scored)
    return reference("axlearn_models")["cases"]["fuji_v2"]["saved"]["loss"]


def model_garden(folder, _):
    unpack(REFERENCE / "garden_checkpoints/resnet.json.xz", folder / "model_dir")
    one_for_each_output = COLOURS | {"yellow": (200, 200, 40)}
    write_class_folders(folder / "photos/train", 8, one_for_each_output)
    write_class_folders(folder / "photos/val", 2, one_for_each_output)


def trax(folder, _):
    shutil.copytree(REFERENCE / "trax_checkpoints/transformer_adam_loop", folder / "output")
    upstream = reference("trax_checkpoints")
    scored, *others = np.int32(upstream["tokens"])
    write_corpus(folder / "corpus", others, [scored])
    logits = np.array(upstream["first_row_logits"]["transformer_adam_loop"]["3"])
    return np.mean(np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(scored)), scored])


def uncertainty_baselines(folder, _):
    unpack(REFERENCE / "npz_checkpoints/baselines_momentum.json.xz", folder / "output")
    written(
        folder,
        "c.model.update(patches={'size': (2, 2)}, classifier='gap')",
        "c.pp_train = c.pp_eval = 'decode|resize((4, 6))' + ending",
    )
    write_class_folders(folder / "photos/train", 8)
    images = np.random.default_rng(0).integers(0, 256, (30, 4, 6, 3), np.uint8)
    for number, image in enumerate(images):
        (parent := folder / "photos/val" / sorted(COLOURS)[number % 3]).mkdir(
            exist_ok=True, parents=True
        )
        Image.fromarray(image).save(parent / f"{number}.png")
    return 1.1567522  # From models/vit.py of Uncertainty Baselines 163351d, on these images.


STACKS = {
    f"from-{each.__name__.replace('_', '-')}.md": each
    for each in (axlearn, model_garden, trax, uncertainty_baselines)
}
"""Each writes the files that its guide names, and returns upstream's loss if that is known."""


@pytest.mark.slow
@pytest.mark.parametrize("page", MIGRATION_GUIDES, ids=lambda page: page.name)
def test_a_guide_gives_the_output_that_it_shows(page, tmp_path, made_once):
    upstream_loss = STACKS[page.name](tmp_path, made_once)
    results = {words[0]: run_cli(*words, cwd=tmp_path) for _, *words in commands_in(page)}
    for result in results.values():
        assert result.returncode == 0, result.stderr
    assert "Resuming at step" in results["train"].stderr

    printed = "".join(results[name].stdout for name in ("import", "convert", "eval"))
    shown = "".join(re.findall(r"```text\n(.*?)```", page.read_text(), re.DOTALL))
    assert set(shown.splitlines()) - set(printed.splitlines()) == {"..."}
    if upstream_loss is not None:
        assert re.search(rf"^loss +{upstream_loss:.4f}$", results["eval"].stdout, re.MULTILINE)
