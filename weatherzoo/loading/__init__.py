"""Open checkpoints and ONNX files as forecasters, and import weights from other projects."""
