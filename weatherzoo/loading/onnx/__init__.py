"""ONNX files, read and run."""
