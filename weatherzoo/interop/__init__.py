"""Hand models to other programs: ONNX Runtime and Earth2Studio."""
