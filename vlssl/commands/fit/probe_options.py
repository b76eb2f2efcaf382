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
    )
