"""Small configs in the style of Uncertainty Baselines, written for these tests."""

TINY_VIT = """\
import ml_collections as mlc

SIDE = 8


def section(**fields):
  return mlc.ConfigDict(fields)


def get_config():
  c = mlc.ConfigDict()
  c.dataset, c.num_classes = 'beans', 3
  c.train_split = 'train[:90%]'
  c.val_split = 'train[90%:]'
  c.batch_size = 8
  c.total_steps = 4
  c.loss = 'softmax_xent'
  ending = f'|value_range(-1, 1)|onehot({c.num_classes}, key="label", key_result="labels")'
  c.pp_train = 'decode|inception_crop({})|flip_lr'.format(SIDE) + ending
  c.pp_eval = f'decode|resize({SIDE})' + ending
  c.model = section(hidden_size=8, patches={'size': (4, 4)}, representation_size=None)
  c.model.transformer = section(num_layers=2, num_heads=2, mlp_dim=6)
  for kind in ('dropout', 'attention_dropout'):
    c.model.transformer[f'{kind}_rate'] = 0.
  c.optim_name = 'Momentum'
  c.lr = section(base=0.03, decay_type='cosine')
  # More.
  return c
"""

HETEROSCEDASTIC = "c.model.update(multiclass=True, num_factors=2, mc_samples=4, temperature=0.5)"
SNGP = "c.gp_layer = section(covmat_momentum=-1, ridge_penalty=2., mean_field_factor=5.)"
HETSNGP = (
    "c.gp_layer = section(covmat_momentum=.99, mean_field_factor=-1.)",
    "c.het = section(multiclass=False, num_factors=2, mc_samples=4, temperature=1.5)",
    "c.loss = 'sigmoid_xent'",
)
BATCH_ENSEMBLE = "c.model.transformer.update(ens_size=2, be_layers=(1,), random_sign_init=-0.25)"
METHODS = {
    "deterministic": (),
    "heteroscedastic": (HETEROSCEDASTIC,),
    "sngp": (SNGP,),
    "hetsngp": HETSNGP,
    "batchensemble": (BATCH_ENSEMBLE,),
    "begp": (
        BATCH_ENSEMBLE,
        SNGP,
        "c.model = section(hidden_size=8, patch_size=[4, 4], transformer=c.model.transformer)",
    ),
}

PROTOCOL = (
    "c.update(ood_datasets=['dtd'], ood_split='test', ood_methods=['msp', 'mlogit', 'rmaha'])",
    "c.update(ood_num_classes=[47], pp_eval_ood=[c.pp_eval.replace('onehot(3', 'onehot(47')])",
    "c.update(eval_on_cifar_10h=True, pp_eval_cifar_10h=c.pp_eval, test_split='test')",
    "c.fewshot = section(shots=[1, 2], l2_regs=[2. ** n for n in range(2)], walk_first=('a', 1))",
    "c.fewshot.datasets = {'a': ('dtd', 'train', 'test'), 'b': ('mnist', 'train[:9]', 'test')}",
    "c.fewshot.ood_datasets = {'a': ('mnist', 'train', 'test'), 'c': ('dtd', 'train', 'test')}",
    "c.fewshot.update(l2_selection_scheme='leave-self-out', representation_layer='pre_logits')",
)


def source(*lines, after=""):
    """Returns the tiny config, with more lines in `get_config`, the first of which is line 27."""
    return TINY_VIT.replace("# More.", "\n  ".join(lines)) + after


def written(folder, *lines, name="config.py", after=""):
    file = folder / name
    file.parent.mkdir(exist_ok=True, parents=True)
    file.write_text(source(*lines, after=after))
    return file
