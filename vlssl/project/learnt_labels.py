"""Which labels a fit learnt from. run.json keeps their hash, which tells whether its model is up to date."""

import hashlib
import json

import numpy as np

from vlssl.data.collection import Data

KEY = "labels_hash"  # in run.json


def labels_hash(data: Data) -> str:
    """A hash of the classes, each image's label and the examples of "none of these".

    It does not depend on the order of the images, on their copies, or on the unlabelled ones.
    """
    labelled = data.train.subset(data.train.labels >= 0)
    labels = set(zip(labelled.digests.astype(str).tolist(), labelled.labels.tolist(), strict=True))
    none_of_these = np.unique(data.none_of_these).astype(str).tolist()
    content = json.dumps([data.classes, sorted(labels), none_of_these])
    return hashlib.sha256(content.encode()).hexdigest()[:16]
