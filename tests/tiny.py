"""Small images and the libraries' own architectures with random weights, for tests that need no download."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

COLOURS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200)}
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = SIZES | {"image_size": 32, "patch_size": 8}
WORDS = ["[PAD]", "[UNK]", *COLOURS, "this", "is", "a", "photo", "of", "[EOS]"]
TEXT = SIZES | {"vocab_size": len(WORDS), "max_position_embeddings": 16}
TEXT |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": len(WORDS) - 1}
TIMM_VIT = {
    "name": "timm:vit_tiny_patch16_224",
    "weights": "random",
    "image_size": 16,
    "options": {"patch_size": 4, "embed_dim": 16, "depth": 2, "num_heads": 2},
}


def write_photos(folder, train=8, test=3, unlabelled=0, seed=0):
    """Noisy red, green and blue pictures in train/<class>, test/<class> and train/unlabelled."""
    rng = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        for part, count in (
            (f"train/{name}", train),
            (f"test/{name}", test),
            ("train/unlabelled", unlabelled),
        ):
            for _ in range(count):
                path = Path(folder) / part / f"{rng.integers(16**8):08x}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(rng.normal(colour, 40, (32, 32, 3)).clip(0, 255).astype(np.uint8)).save(path)
    return Path(folder)


def scene(seed):
    """A smooth picture that, unlike noise, survives compression and resizing as a photo does."""
    brightness = np.random.default_rng(seed).integers(40, 200, (12, 12, 1))
    coarse = Image.fromarray((brightness + np.array([20, 0, -20])).astype(np.uint8))
    return coarse.resize((128, 128), Image.Resampling.BICUBIC)


def write_scenes(folder, seed=0):
    """Distinct scenes, numbered from 0.png: 4 to train and 2 to test on for each class, and 4 unlabelled."""
    counts = {"train/red": 4, "train/blue": 4, "train/unlabelled": 4, "test/red": 2, "test/blue": 2}
    paths = [Path(folder, part, f"{n}.png") for part, count in counts.items() for n in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        scene(seed + number).save(path)
    return Path(folder)


def _save_tokenizer(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing(
        "$A [EOS]", special_tokens=[("[EOS]", len(WORDS) - 1)]
    )
    special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "eos_token": "[EOS]"}
    PreTrainedTokenizerFast(tokenizer_object=core, **special).save_pretrained(folder)


def save_model(folder, kind, config, *, images=True, texts=False):
    from transformers import ViTImageProcessor

    torch.manual_seed(0)
    kind(config).save_pretrained(folder)
    if images:
        ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    if texts:
        _save_tokenizer(folder)
    return str(folder)


def tiny_vit(folder):
    from transformers import ViTConfig, ViTModel

    return save_model(folder, ViTModel, ViTConfig(**VISION))


def tiny_siglip(folder):
    from transformers import SiglipConfig, SiglipModel

    return save_model(folder, SiglipModel, SiglipConfig(text_config=TEXT, vision_config=VISION), texts=True)


def tiny_clip(folder):
    from transformers import CLIPConfig, CLIPModel

    config = CLIPConfig(text_config=TEXT, vision_config=VISION, projection_dim=24)
    return save_model(folder, CLIPModel, config, texts=True)


def tiny_recipe(photos, output, *overrides):
    """Four steps of FreeMatch on a tiny ViT with two labels a class. Guidance needs `text.model=...`."""
    from vlssl.training.recipe import build_recipe
    from vlssl.training.recipe.layers import Layer, override_layer

    base = {
        "output": str(output),
        "data": {"source": str(photos), "labels_per_class": 2},
        "encoder": TIMM_VIT,
        "optimizer": {"lr": 0.003},
        "train": {
            "steps": 4,
            "warmup": 0,
            "batch_size": 4,
            "precision": "fp32",
            "workers": 0,
            "report": False,
        },
    }
    return build_recipe([Layer("tiny", base), override_layer(list(overrides))])


def weights_of(run):
    """Every tensor of a run's saved model."""
    from safetensors.torch import load_file

    files = sorted((Path(run) / "model").rglob("*.safetensors"))
    assert files
    return {f"{file.parent.name}/{key}": value for file in files for key, value in load_file(file).items()}


def same_weights(a, b):
    first, second = weights_of(a), weights_of(b)
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def weak_view(image, preprocess, rng, augment, strong=False):
    from vlssl.data.views import plan_view, render

    return render(image, preprocess, plan_view(image.size, preprocess, rng, augment, strong))


def strong_view(*arguments):
    return weak_view(*arguments, strong=True)
