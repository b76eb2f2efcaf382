"""From a command's options to those of the probe's pipeline."""

from vlssl.options.fit import EmbeddingOptions
from vlssl.probe.pipeline import ProbeOptions


def probe_options(options: EmbeddingOptions) -> ProbeOptions:
    """The options that the pipeline takes. The trainer builds the same from a recipe."""
    return ProbeOptions(
        encoders=list(options.encoders),
        prompt=options.prompt,
        details=False if options.multi_label else options.details,
        fast=options.fast,
        device=options.device,
        seed=options.seed,
    )
