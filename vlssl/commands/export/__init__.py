"""`vlssl export`: a model for ONNX Runtime, and arrays for other tools."""
