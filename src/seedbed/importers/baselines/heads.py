"""Reads the loss, and the head of each method."""

from seedbed.importers.baselines.methods import HETEROSCEDASTIC_KEYS, Method
from seedbed.importers.ledger import Section
from seedbed.nn.initializers import LECUN

_LOSSES = {"sigmoid_xent": "sigmoid_cross_entropy", "softmax_xent": "softmax_cross_entropy"}
_MAX_BLOCKS = 500  # A deeper ViT is refused later, and must not fill the memory first.
_ZEROS = {"scale": 0}
_PROCESS = "task.gaussian_process"
_ENSEMBLE = "task.batch_ensemble"
_NOISE = "task.heteroscedastic"
_TEMPERATURE_BOUNDS = {"temperature_lower_bound": 0.3, "temperature_upper_bound": 3.0}


def has_sigmoids(root: Section) -> bool:
    """Returns whether the loss treats each class on its own, as it does by default."""
    return bool(root.get("loss", default="sigmoid_xent") == "sigmoid_xent")


def read_head(root: Section, method: Method) -> None:
    """Translates the classes, the loss and all that follows the backbone."""
    root.copy_choice("loss", "task.loss.type", _LOSSES, "sigmoid_xent")
    root.copy("num_classes", "task.num_classes", int | None)
    root.copy("init_head_bias", "task.head_bias", float, 0.0)
    indices = method.read(root, "label_indices", "task.label_indices", list[int] | None, None)
    root.put("task.label_indices", indices or None, "label_indices")
    root.put("task.head_init", _ZEROS)
    if method.has_gaussian_process:
        _read_gaussian_process(root, root["gp_layer"], method)
    if method.is_batch_ensemble:
        _read_batch_ensemble(root, root["model.transformer"], method)
    if method.noise_section:
        _read_noise(root, root[method.noise_section], method)


def _read_gaussian_process(root: Section, layer: Section, method: Method) -> None:
    """Translates `gp_layer`. Upstream's ViTs have this head, but no spectral normalisation."""
    if method.name != "sngp":
        root.require("use_gp_layer", True)
    elif not root.map("use_gp_layer", _PROCESS, bool, True):
        layer.inert("use_gp_layer is off.")
        return
    root.put("task.head_init", LECUN.to_tree())
    momentum = layer.map("covmat_momentum", f"{_PROCESS}.momentum", float, 0.999)
    layer.put(f"{_PROCESS}.momentum", momentum if momentum >= 0 else None, "covmat_momentum")
    target = f"{_PROCESS}.ridge"
    if momentum < 0:
        layer.copy("ridge_penalty", target, float, 1.0)
    else:  # Upstream uses it only to reset the exact sum, and never passes it to the layer.
        layer.put(
            target, layer.ignored_upstream("ridge_penalty", target, float, 1.0), "ridge_penalty"
        )
    target = f"{_PROCESS}.mean_field_factor"
    if method.noise_section:
        factor = layer.ignored_upstream("mean_field_factor", target, float, -1.0)
    else:
        factor = layer.map("mean_field_factor", target, float, -1.0)
    layer.put(target, max(factor, 0), "mean_field_factor")


def _read_batch_ensemble(root: Section, transformer: Section, method: Method) -> None:
    transformer.copy("ens_size", f"{_ENSEMBLE}.members", int)
    if transformer.copy("be_layers", f"{_ENSEMBLE}.blocks", list[int] | None) is None:
        depth = transformer.get("num_layers", int)
        transformer.put(f"{_ENSEMBLE}.blocks", list(range(1, depth, 2)[:_MAX_BLOCKS]), "be_layers")
    transformer.copy("ensemble_attention", f"{_ENSEMBLE}.attention", bool, False)
    # A positive value is the probability of +1. Any other is minus a normal's deviation.
    signs = transformer.map("random_sign_init", f"{_ENSEMBLE}.init", float)
    if signs > 0:
        transformer.put(f"{_ENSEMBLE}.init", "signs", "random_sign_init")
        if signs != 0.5:
            transformer.unsupported("random_sign_init", "Seedbed's signs are +1 half of the time.")
    else:
        transformer.put(f"{_ENSEMBLE}.deviation", abs(signs), "random_sign_init")
    if method.has_gaussian_process:
        root.put(f"{_ENSEMBLE}.representation", False)


def _read_noise(root: Section, noise: Section, method: Method) -> None:
    is_fine_tuned = bool(root.get("model_init") is not None and not method.has_gaussian_process)
    if not is_fine_tuned:
        root.put("task.head_init", LECUN.to_tree())
    if not method.has_gaussian_process:
        noise.require("latent_het", False, feature="noise on the features (HET-XL)")
        if noise.map("return_locs", _NOISE, bool, False):
            reason = "With return_locs, the head adds no noise."
            noise.inert(reason, *HETEROSCEDASTIC_KEYS, *_TEMPERATURE_BOUNDS)
            return
    _read_link(root, noise, method)
    _read_temperature(noise, method)
    noise.copy("mc_samples", f"{_NOISE}.samples", int, 1000)
    factors = noise.copy("num_factors", f"{_NOISE}.factors", int, 0)
    is_efficient = True
    if factors:
        is_efficient = noise.copy("param_efficient", f"{_NOISE}.parameter_efficient", bool, True)
    else:
        noise.inert("There are no factors.", "param_efficient")
    if is_fine_tuned and is_efficient:
        noise.put(f"{_NOISE}.init", _ZEROS)
    elif is_fine_tuned:
        noise.changed(
            "param_efficient",
            "When it fine-tunes, upstream starts the factors at random and the diagonal's kernel "
            "at zero. Seedbed starts both at random.",
        )
    if root.ledger.as_upstream:
        noise.put(f"{_NOISE}.diagonal_noise", "shared")
    else:
        note = "Upstream draws one diagonal noise for all classes. Seedbed draws one for each."
        noise.changed("mc_samples", note)


def _read_link(root: Section, noise: Section, method: Method) -> None:
    """Checks that the head and the loss agree, since Seedbed's head follows its loss."""
    is_softmax = noise.get("multiclass", bool, False)
    if is_softmax == has_sigmoids(root):
        noise.unsupported(
            "multiclass", "Seedbed's head has a softmax with softmax_xent, and sigmoids otherwise."
        )
    elif is_softmax and method.has_gaussian_process:
        noise.changed("multiclass", "Upstream's head has sigmoids anyway. Seedbed's has a softmax.")
    else:
        noise.inert("It agrees with the loss, which decides it in Seedbed.", "multiclass")


def _read_temperature(noise: Section, method: Method) -> None:
    temperature = noise.copy("temperature", f"{_NOISE}.temperature", float, 1.0)
    if temperature > 0 or method.has_gaussian_process:
        noise.inert("The temperature is not learned.", *_TEMPERATURE_BOUNDS)
        return
    noise.put(f"{_NOISE}.temperature", "learned", "temperature")
    for name, bound in _TEMPERATURE_BOUNDS.items():
        noise.require(name, bound, None)
