"""`vlssl threshold`: thresholds that meet a target precision or recall for a class."""
