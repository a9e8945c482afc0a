"""Lists Trax's configurables, and maps the names of earlier releases to the current ones."""

_RENAMED = {
    "MultifactorSchedule": "multifactor",
    "batch_fn": "batcher",
    "batch_fun": "batcher",
    "inputs": "data_streams",
    "shuffle_and_batch_data.preprocess_fun": "data_streams.preprocess_fn",
    "shuffle_and_batch_data.shuffle_buffer_size": "data_streams.shuffle_buffer_size",
    "train.id_to_mask": "batcher.id_to_mask",
    "train.lr_schedule": "train.lr_schedule_fn",
    "train.save_steps": "train.checkpoints_at",
}

_TRAIN = """
    adasum additional_eval_streams additional_eval_tasks additional_train_tasks callbacks
    checkpoint_highest checkpoint_lowest checkpoints_at eval_frequency eval_steps has_weights
    id_to_mask init_checkpoint inputs loss_chunk_size loss_fn lr_schedule lr_schedule_fn metrics
    model n_weights_shards optimizer permanent_checkpoint_frequency permanent_checkpoints_at
    random_seed save_graphs save_steps steps trainer_class use_loop use_memory_efficient_trainer"""
TRAIN_ARGUMENTS = frozenset(_TRAIN.split())

_PIPELINE_STEPS = """
    AddLossWeights AppendValue Batch BucketByLength ConcatenateToLMInput ConvertToUnicode
    FilterByLength FilterEmptyExamples Log PadToLength Prefetch SentencePieceTokenize Shuffle TFDS
    Tokenize TruncateToLength bair_robot_pushing_hparams c4_preprocess
    cifar10_augmentation_flatten_preprocess data_streams lm1b_preprocess wmt_concat_preprocess
    wmt_preprocess"""
PIPELINE_STEPS = _PIPELINE_STEPS.split()

ENCODER_DECODERS = (
    *("ConfigurableTerraformer", "ConfigurableTransformer", "LSTMSeq2SeqAttn", "Reformer"),
    *("Reformer2", "Transformer"),
)

_CHOSEN_BY_REFERENCE = {
    "a model": """
        BERT ConfigurableTerraformer ConfigurableTransformer ConfigurableTransformerLM HourglassLM
        LSTMSeq2SeqAttn MLP RNNLM Reformer Reformer2 ReformerLM ReformerShortenLM Resnet50
        Transformer TransformerLM WideResnet""",
    "a kind of attention": """
        CausalAttention CausalFavor DotProductCausalAttention LSHCausalAttention LSHSelfAttention
        MemoryEfficientCausalAttention MixedLSHSelfAttention PureLSHSelfAttention SelfAttention
        TimeBinCausalAttention""",
    "an optimizer": "Adafactor Adam Momentum RMSProp SGD SM3",
    "a schedule": "constant multifactor warmup warmup_and_rsqrt_decay",
    "a position encoding": "PositionalEncoding",
    "an input pipeline step": _PIPELINE_STEPS,
    "a source of inputs": """
        addition_inputs batcher make_inputs random_inputs sequence_copy_inputs
        simple_sequence_copy_inputs""",
}
ROLES = {name: role for role, names in _CHOSEN_BY_REFERENCE.items() for name in names.split()}
"""Describes each configurable whose bindings matter only when something refers to it."""

ALL_MODELS = _CHOSEN_BY_REFERENCE["a model"].split()


def current_name(selector: str) -> str:
    """Returns a configurable's current name, without its module, because modules have moved."""
    name = selector.rpartition(".")[2]
    return _RENAMED.get(name, name)


def canonical(key: str, is_macro: bool = False) -> str:
    """Returns a binding's key as `scope/Configurable.argument` in current names, or as `%macro`."""
    scope, slash, rest = key.rpartition("/")
    if is_macro or "." not in rest:
        return f"%{key}"
    selector, _, argument = rest.rpartition(".")
    name = f"{current_name(selector)}.{argument}"
    return f"{scope}{slash}{_RENAMED.get(name, name)}"
