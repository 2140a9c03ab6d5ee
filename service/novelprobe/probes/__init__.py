"""The bundle format, and the ONNX runtime that scores hidden states."""
