"""The sampling design of an audit: a stratified random sample, in which a stratum is a predicted class.

The whole batch is put in one order, and a sample of n images is the first n. Within each stratum, any such
beginning is a simple random sample without replacement. So an audit can be stopped early or enlarged.
"""

import numpy as np

# A rarely predicted class is sampled as if it had at least this share of an average class's images.
RARE_CLASS_FLOOR = 0.5
SHUFFLED_BLOCK = 50  # images. Within a block the order is random, so that no rhythm gives a guess away.


def sampling_order(guesses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The indices (images,) of a batch in the order in which to label them, from its predicted classes.

    Every stratum gets one image first. Each further image goes to the stratum that has the fewest for its
    size, because the most thinly sampled stratum decides how many errors could have been missed.
    """
    _, strata, sizes = np.unique(guesses, return_inverse=True, return_counts=True)
    shares = np.maximum(sizes, RARE_CLASS_FLOOR * sizes.mean())
    shuffled = rng.permutation(len(guesses))
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    ranks = np.empty(len(guesses))
    ranks[by_stratum] = np.arange(len(guesses)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    order = shuffled[np.argsort((ranks / shares[strata])[shuffled], kind="stable")]
    blocks = np.arange(len(order)) // SHUFFLED_BLOCK
    return order[np.argsort(blocks + rng.random(len(order)))]


def sampling_weights(guesses: np.ndarray, sample_size: int) -> np.ndarray:
    """For each image of the sample (sample_size,), how many images of the batch it stands for.

    Args:
        guesses: (images,), of the whole batch in its sampling order.
        sample_size: How many of the first images are in the sample.
    """
    sampled = guesses[:sample_size]
    return np.bincount(guesses)[sampled] / np.bincount(sampled)[sampled]
