"""`vlssl audit`: a random sample that a person labels, and what it proves about a whole batch."""
