"""The former home of these names, for the trainer and the service until they import them from the new."""

from vlssl.inference.predictions import Prediction, Predictions
from vlssl.models.network import NotFinite

__all__ = ["NotFinite", "Prediction", "Predictions"]
