"""Foreign weights in, ONNX out."""
