"""From a command's options to those of the probe's pipeline."""

from vlssl.models.revisions import refuse_missing_folder
from vlssl.options.fit import EmbeddingOptions
from vlssl.probe.pipeline import ProbeOptions


def probe_options(options: EmbeddingOptions) -> ProbeOptions:
    """The options that the pipeline takes. The trainer builds the same from a recipe."""
    for name in options.encoders if "encoders" in options.model_fields_set else ():
        if isinstance(name, str):
            refuse_missing_folder(name, "--encoder")
    refuse_missing_folder(options.text_model or "", "--text-model")
    return ProbeOptions(
        encoders=list(options.encoders),
        prompt=options.prompt,
        text_model=options.text_model,
        details=False if options.multi_label else options.details,
        fast=options.fast,
        device=options.device,
        seed=options.seed,
        patches=_embeds_patches(options),
        patch_resolution=options.patch_resolution,
    )


def _embeds_patches(options: EmbeddingOptions) -> bool | None:
    """None leaves it to the images. A resolution asks for the patch model, and --no-details declines it."""
    if options.patches is not None:
        return options.patches
    if options.patch_resolution:
        return True
    return False if options.details is False else None
