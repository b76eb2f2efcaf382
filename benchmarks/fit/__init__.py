"""The time, memory and accuracy of `vlssl fit` and of its options."""
