"""`./run gpu-check`: tests, timings and a study on a GPU. `check` is the entry point."""
