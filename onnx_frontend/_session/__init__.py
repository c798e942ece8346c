"""Sessions, their options, and the rest of ONNX Runtime's surface."""
