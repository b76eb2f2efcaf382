"""Whether images whose patches were not embedded need them after all, as wildlife frames may."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from vlssl.data.conversion import Conversion
from vlssl.features.progress import no_progress
from vlssl.probe.pipeline import Probe, ProbeOptions
from vlssl.probe.solvers.arrays import UNLABELLED
from vlssl.probe.solvers.patch_trial import GOOD_SKILL, MIN_EVIDENCE, PatchTrial, skill

PATCHES_HELP = "A small part of the frame seems to decide the class, so the model also looks at every patch."


def needs_patches(
    probe: Probe,
    options: ProbeOptions,
    conversion: Conversion,
    loading: AbstractContextManager[object] | None = None,
) -> bool:
    """Whether a probe without patches does badly, and they do better in a trial on a few images.

    The lock `loading` is held while a model may be loaded.
    """
    problem = probe.problem
    if problem.features.patches is not None:
        return False
    train = problem.data.train
    present = train.present(len(problem.data.classes)) & (problem.labels >= 0)[:, None]
    whole_skill = skill(probe.solution, present)
    if whole_skill is None or whole_skill >= GOOD_SKILL:
        return False
    order = np.argsort(train.digests, kind="stable")  # so that a later trial finds most of them in the cache
    trial = PatchTrial.of(probe.solution, present, problem.labels == UNLABELLED, order)
    with loading or nullcontext():
        extractor = options.encoder_choice(conversion).for_patch_trial(train)
        if extractor is None:
            return False
        extraction = extractor.extract(train.subset(trial.rows), progress=no_progress)
    assert extraction.features.patches is not None
    return trial.evidence(extraction.features.patches, problem.seed) >= MIN_EVIDENCE
