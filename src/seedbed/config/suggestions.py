"""Suggests a setting in place of an unknown one, which is often another trainer's word for it."""

import difflib
from collections.abc import Iterable, Sequence

from seedbed.errors import did_you_mean

_WORDS_BY_SETTING = {
    "schedule.learning_rate": "lr lr0 base_lr max_lr init_lr peak_lr initial_learning_rate eta",
    "schedule.warmup": "warmup_steps warmup_epochs warmup_ratio warmup_iters num_warmup_steps",
    "schedule.type": "lr_scheduler scheduler sched lr_scheduler_type lr_schedule cos_lr",
    "train.epochs": "epoch max_epochs num_epochs n_epochs nb_epoch num_train_epochs",
    "train.steps": "max_steps num_steps train_steps total_steps iterations max_iter max_iters",
    "train.batch_size": "bs batch batchsize global_batch_size train_batch_size "
    "per_device_train_batch_size",
    "train.microbatches": "accumulate grad_accum accum_steps accumulate_grad_batches "
    "gradient_accumulation_steps",
    "train.precision": "amp fp16 bf16 half dtype mixed_precision",
    "train.remat": "gradient_checkpointing grad_checkpointing",
    "train": "trainer training",
    "optimizer.weight_decay": "wd decay l2",
    "optimizer.clip_global_norm": "clip clip_grad grad_clip clipnorm max_grad_norm "
    "gradient_clip_val",
    "optimizer.epsilon": "eps adam_epsilon",
    "optimizer.beta1": "b1 betas beta_1 adam_beta1",
    "optimizer.beta2": "b2 beta_2 adam_beta2",
    "optimizer.type": "opt optim optimiser",
    "task.image.size": "imgsz img img_size image_size input_size resolution crop_size",
    "task.tokens.length": "seq_len seq_length max_seq_len max_seq_length block_size context_length",
    "task.num_classes": "nc n_classes nb_classes num_labels",
    "task.backbone": "model arch architecture net",
    "task.model": "arch architecture net",
    "task.augment": "aug augmentation augmentations transform transforms",
    "task.loss.label_smoothing": "smoothing label_smoothing_factor",
    "task.columns.label": "target target_column label_column y",
    "init.weights": "pretrained ckpt init_checkpoint model_name_or_path",
    "data.workers": "num_workers n_jobs dataloader_num_workers",
    "data.holdout": "val_split validation_split valid_pct test_size",
    "eval.every": "eval_steps eval_every eval_interval val_check_interval",
    "eval.batch_size": "eval_batch_size val_batch_size per_device_eval_batch_size",
    "log.every": "logging_steps log_every log_interval log_every_n_steps",
    "checkpoint.every": "save_steps save_every save_period",
    "checkpoint.keep_last": "save_total_limit max_to_keep",
    "checkpoint.best": "monitor metric_for_best_model",
    "checkpoint.patience": "early_stopping early_stopping_patience",
    "seed": "random_seed random_state manual_seed",
}
_WORDS_BY_FLAG = {
    "--out RUN": "out output output_dir out_dir save_dir logdir model_dir workdir project",
    "--data PATH": "dataset data_dir data_path",
}
_MAX_SUGGESTIONS = 3
_TYPO_SIMILARITY = 0.85
"""An unknown key that is this similar to a key of its own section is taken for a typo."""


def settings_called(word: str) -> list[str]:
    """Returns the settings that other trainers have this word for, in any experiment."""
    word = _plain(word)
    return [
        key
        for key, words in _WORDS_BY_SETTING.items()
        if word in (*words.split(), key.rpartition(".")[2]) and word != "type"
    ]


def suggestion(word: str, neighbours: Iterable[str], settings: Sequence[str]) -> str:
    """Returns a sentence that names what an unknown key may have meant.

    `neighbours` are the valid keys of its own section, and `settings` all keys of the config.
    """
    plain, neighbours = _plain(word), list(neighbours)
    meant = [key for key in settings_called(word) if key in settings]
    if not meant:
        for flag, words in _WORDS_BY_FLAG.items():
            if plain in words.split():
                return f"Did you mean the flag {flag}?"
        meant = [key for key in settings if key.rpartition(".")[2] == plain]
        meant.sort(key=lambda key: key.count("."))
    if meant and not difflib.get_close_matches(plain, neighbours, cutoff=_TYPO_SIMILARITY):
        return f"Did you mean {' or '.join(meant[:_MAX_SUGGESTIONS])}?"
    return did_you_mean(word, neighbours)


def _plain(word: str) -> str:
    return word.casefold().strip("-").replace("-", "_")
