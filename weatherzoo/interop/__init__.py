"""Models for other programs: ONNX Runtime and Earth2Studio."""
