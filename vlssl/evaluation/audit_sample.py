"""The sampling design of an audit: a stratified random sample, in which a stratum is a predicted class.

The whole batch is put in one order, and a sample of n images is the first n. Within each stratum, any such
beginning is a simple random sample without replacement. So an audit can be stopped early or enlarged.
"""

import numpy as np

# A rarely predicted class is sampled as if it had at least this share of an average class's images.
RARE_CLASS_FLOOR = 0.5
SHUFFLED_BLOCK = 50  # images. Within a block the order is random, so that no rhythm gives a guess away.
_RARE_SHARES = (0.1, 0.025, 0.006)  # of a batch, below each of which a multi-label class is a step rarer
N_RARITY_STRATA = len(_RARE_SHARES) + 1


def strata_of(guesses: np.ndarray) -> np.ndarray:
    """Each image's stratum (images,), from the predicted classes (images,) or their mask (images, classes).

    An image with several classes goes by how rarely the rarest of them is predicted. A stratum for each
    class would part every other class's images into cells too small to be sampled.
    """
    if guesses.ndim == 1:
        return guesses
    rarities = (guesses.mean(0)[:, None] < _RARE_SHARES).sum(1).astype(np.uint8)
    return (guesses * rarities).max(1).astype(int)


def sampling_order(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The indices (images,) of a batch in the order in which to label them.

    Every stratum gets one image first. Each further image goes to the stratum that has the fewest for its
    size, because the most thinly sampled stratum decides how many errors could have been missed.
    """
    _, strata, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    shares = np.maximum(sizes, RARE_CLASS_FLOOR * sizes.mean())
    shuffled = rng.permutation(len(strata))
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    ranks = np.empty(len(strata))
    ranks[by_stratum] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    order = shuffled[np.argsort((ranks / shares[strata])[shuffled], kind="stable")]
    blocks = np.arange(len(order)) // SHUFFLED_BLOCK
    return order[np.argsort(blocks + rng.random(len(order)))]


def sampling_weights(strata: np.ndarray, sample_size: int) -> np.ndarray:
    """For each image of the sample (sample_size,), how many images of the batch it stands for.

    Args:
        strata: (images,), of the whole batch in its sampling order.
        sample_size: How many of the first images are in the sample.
    """
    sampled = strata[:sample_size]
    return np.bincount(strata)[sampled] / np.bincount(sampled)[sampled]
