"""Translates a YAML config of USB, Microsoft's benchmark of semi-supervised learning, into a recipe.

Each module here makes one or two sections of the recipe from a `Config`, which records the keys that were
read and those that cannot be honoured. docs/usb.md says what is honoured and what differs.
"""

from dataclasses import dataclass
from typing import Any

from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.training.recipe.layers import Layer, Setting, merge
from vlssl.training.recipe.settings import Recipe
from vlssl.training.recipe.usb.algorithms import ALGORITHM_KEYS, method_section
from vlssl.training.recipe.usb.config import COMMON_KEYS, Config
from vlssl.training.recipe.usb.datasets import data_section, dataset_of
from vlssl.training.recipe.usb.nets import encoder_section
from vlssl.training.recipe.usb.training import optimizer_section, train_section

# A file with one of these keys is USB's.
_IDENTIFYING_KEYS = {"algorithm", "net", "num_train_iter", "num_labels"}
# They say where USB runs, logs and saves, and change no result.
_LAUNCHER_KEYS = {
    *("save_dir", "save_name", "resume", "load_path", "overwrite", "c"),
    *("use_tensorboard", "use_wandb", "use_aim", "num_log_iter", "num_wu_eval_iter"),
    *("eval_batch_size", "num_workers", "gpu", "rank", "dist_url", "dist_backend"),
    *("distributed", "multiprocessing_distributed"),
}
# USB's own configs have these, but none of its vision code reads them.
_UNUSED_KEYS = {
    *("clip", "dist_align", "dist_align_target", "use_refix"),
    *("max_length", "max_length_seconds", "sample_rate"),
}
_KNOWN_KEYS = {*COMMON_KEYS, *ALGORITHM_KEYS, *_LAUNCHER_KEYS, *_UNUSED_KEYS}


@dataclass(frozen=True)
class Translation:
    """The recipe's layers, and what became of the config's keys."""

    layers: list[Layer]  # as many as were given, with the config's equivalent first
    unhonoured: dict[str, str]  # by key, how the run differs from USB's
    launcher_keys: list[str]  # the keys that only say where USB runs and logs
    idle_keys: list[str]  # other keys that USB would not use in this run either

    def warnings(self) -> list[str]:
        return [f"USB's `{key}` is not honoured exactly. {how}" for key, how in self.unhonoured.items()]

    def heading(self) -> str:
        """YAML comments to go above the recipe."""
        lines = [f"The recipe for USB's config {self.layers[0].origin}."]
        if self.launcher_keys:
            lines.append(f"Passed over, as USB's launching and logging: {', '.join(self.launcher_keys)}.")
        if self.idle_keys:
            lines.append(f"Without effect on this run: {', '.join(self.idle_keys)}.")
        return "".join(f"# {line}\n" for line in lines)


def is_usb_config(values: dict[str, Any]) -> bool:
    """Whether a file's `values` are USB's. One with both `data` and `encoder` is a recipe."""
    sections = {key.partition(".")[0] for key in values}
    return bool(_IDENTIFYING_KEYS & sections) and not {"data", "encoder"} <= sections


def _is_recipe_key(key: str) -> bool:
    """Both have a `seed`. It counts as USB's, since it also names USB's files of indices."""
    return key != "seed" and ("." in key or key in Recipe.model_fields)


def _separate_keys(layers: list[Layer]) -> tuple[dict[str, Setting], list[Layer]]:
    """The last value of each of USB's keys, and the layers with only a recipe's keys left in them."""
    usb_settings: dict[str, Setting] = {}
    recipe_layers = []
    for number, layer in enumerate(layers):
        recipe_values = {}
        for key, value in layer.values.items():
            if _is_recipe_key(key):
                recipe_values[key] = value
            elif number == 0 or key in _KNOWN_KEYS:  # the config may have any key, and an override may not
                usb_settings[key] = Setting(value, number, layer.origin)
            else:
                hint = did_you_mean(key, sorted(_KNOWN_KEYS))
                raise VlsslError(f"In {layer.origin}, {key} is no key of USB's or of a recipe. {hint}")
        recipe_layers.append(Layer(layer.origin, recipe_values))
    return usb_settings, recipe_layers


def translate(layers: list[Layer]) -> Translation:
    """The first layer is USB's config. The later ones may change its keys as well as the recipe's."""
    usb_settings, recipe_layers = _separate_keys(layers)
    config = Config(usb_settings, merge(recipe_layers).keys())
    dataset = dataset_of(config)  # first, since it tells text and audio from images
    equivalent = {
        "seed": config["seed"],
        "method": method_section(config),
        "data": data_section(config, dataset),
        "encoder": encoder_section(config, dataset.normalisation),
        "optimizer": optimizer_section(config),
        "train": train_section(config),
    }
    first = _with_recipe_keys(Layer(layers[0].origin, equivalent), recipe_layers[0])

    unread = [key for key in usb_settings if key not in config.read]
    for key in unread:
        if key not in _KNOWN_KEYS:
            config.cannot_honour(key, "vlssl does not know this key, and passes it over.")
    return Translation(
        [first, *recipe_layers[1:]],
        config.unhonoured,
        launcher_keys=[key for key in unread if key in _LAUNCHER_KEYS],
        idle_keys=[key for key in unread if key in _KNOWN_KEYS - _LAUNCHER_KEYS],
    )


def _with_recipe_keys(equivalent: Layer, recipe_keys: Layer) -> Layer:
    """A config may hold keys of a recipe too, such as `guidance`. They win."""
    settings = merge([equivalent, recipe_keys])
    return Layer(equivalent.origin, {key: setting.value for key, setting in settings.items()})
