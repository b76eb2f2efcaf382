"""The terms of the training loss, one subject a file.

A term is a function or a module. It reads a batch's `ForwardPasses` and the method's `Targets`, and returns
scalar tensors by name, already weighted. Each is logged as `loss_NAME`. To add a term that a recipe turns on:

1. Write it in a new file here. A module's parameters are optimised and checkpointed without further code.
2. Add it to the sum in `Objective.forward`, in `objective/loss.py`.
3. Declare its settings in `training/recipe/settings.py`, and construct it in `training/build.py`.

A term that belongs to one method goes into that method's `further_losses` instead.
"""
