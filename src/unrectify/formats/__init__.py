"""Files and frameworks in, ONNX out."""
