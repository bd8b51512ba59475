"""Every way in which a model comes in: checkpoints, ONNX files and foreign weights."""
