"""One of USB's own YAML configs as a recipe. docs/usb.md says what is honoured and what differs."""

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

_TELLTALE_KEYS = {"algorithm", "net", "num_train_iter", "num_labels"}
# They say where USB runs, logs and saves, and change no result.
_LAUNCHER_KEYS = {
    *("save_dir", "save_name", "resume", "load_path", "overwrite", "c"),
    *("use_tensorboard", "use_wandb", "use_aim", "num_log_iter", "num_wu_eval_iter"),
    *("eval_batch_size", "num_workers", "gpu", "rank", "dist_url", "dist_backend"),
    *("distributed", "multiprocessing_distributed"),
}
# USB's own configs have these, but none of its vision code reads them.
_DEAD_KEYS = {"clip", "dist_align", "dist_align_target", "use_refix", "max_length", "max_length_seconds"}
_DEAD_KEYS |= {"sample_rate"}
_KNOWN_KEYS = {*COMMON_KEYS, *ALGORITHM_KEYS, *_LAUNCHER_KEYS, *_DEAD_KEYS}


@dataclass(frozen=True)
class Translation:
    layers: list[Layer]  # as many as were given, with the config's equivalent first
    unhonoured: dict[str, str]  # by key, how the run differs from USB's
    of_launcher: list[str]
    without_effect: list[str]

    def warnings(self) -> list[str]:
        return [f"USB's `{key}` is not honoured exactly. {how}" for key, how in self.unhonoured.items()]

    def heading(self) -> str:
        """YAML comments to go above the recipe."""
        lines = [f"The recipe for USB's config {self.layers[0].origin}."]
        if self.of_launcher:
            lines.append(f"Passed over, as USB's launching and logging: {', '.join(self.of_launcher)}.")
        if self.without_effect:
            lines.append(f"Without effect on this run: {', '.join(self.without_effect)}.")
        return "".join(f"# {line}\n" for line in lines)


def is_usb_config(values: dict[str, Any]) -> bool:
    sections = {key.partition(".")[0] for key in values}
    return bool(_TELLTALE_KEYS & sections) and not {"data", "encoder"} <= sections


def _is_ours(key: str) -> bool:
    return key != "seed" and ("." in key or key in Recipe.model_fields)


def translate(layers: list[Layer]) -> Translation:
    """The first layer is USB's config. The later ones may change its keys as well as the recipe's."""
    given: dict[str, Setting] = {}
    ours = []
    for number, layer in enumerate(layers):
        ours.append(Layer(layer.origin, {key: value for key, value in layer.values.items() if _is_ours(key)}))
        for key in [key for key in layer.values if not _is_ours(key)]:
            if number and key not in _KNOWN_KEYS:
                hint = did_you_mean(key, sorted(_KNOWN_KEYS))
                raise VlsslError(f"In {layer.origin}, {key} is no key of USB's or of a recipe. {hint}")
            given[key] = Setting(layer.values[key], number, layer.origin)

    recipe_settings = merge(ours)
    config = Config(given, recipe_settings.keys())
    dataset = dataset_of(config)  # first, since it tells text and audio from images
    equivalent = {
        "seed": config["seed"],
        "method": method_section(config),
        "data": data_section(config, dataset),
        "encoder": encoder_section(config, dataset.normalisation),
        "optimizer": optimizer_section(config),
        "train": train_section(config),
    }
    first = _with_recipe_keys(Layer(layers[0].origin, equivalent), ours[0])

    unread = [key for key in given if key not in config.read]
    for key in unread:
        if key not in _KNOWN_KEYS:
            config.cannot_honour(key, "vlssl does not know this key, and passes it over.")
    return Translation(
        [first, *ours[1:]],
        config.unhonoured,
        of_launcher=[key for key in unread if key in _LAUNCHER_KEYS],
        without_effect=[key for key in unread if key in _KNOWN_KEYS - _LAUNCHER_KEYS],
    )


def _with_recipe_keys(equivalent: Layer, recipe_keys: Layer) -> Layer:
    """A config may hold keys of a recipe too, such as `guidance`. They win."""
    settings = merge([equivalent, recipe_keys])
    return Layer(equivalent.origin, {key: setting.value for key, setting in settings.items()})
