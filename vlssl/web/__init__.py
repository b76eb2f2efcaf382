"""The labelling page and the prediction service, and what they share."""
