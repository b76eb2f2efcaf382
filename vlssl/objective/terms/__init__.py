"""The terms of the training loss, one subject a file. `Objective.forward` sums them.

A new term that a recipe turns on takes two files:

1. Write a `LossTerm` (see `base.py`) in a new file here.
2. In `training/recipe/settings.py`, subclass `TermSettings` and give `Recipe` a field that may be None:

       class EntropySettings(TermSettings):
           term = Entropy
           weight: Positive = 0.1

       entropy: EntropySettings | None = None

`entropy=on` then builds, sums, logs and checkpoints the term, and names it in the model card. The controls
and a supervised teacher always train without it. A test checks that docs/recipes.md lists its keys.

A `PoolTerm` also brings a strong view of every unlabelled image, so it works beside a supervised method too.

A term that belongs to one method goes into that method's `further_losses` instead.
"""
