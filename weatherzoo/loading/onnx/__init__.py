"""Read ONNX files, and run them in ONNX Runtime."""
