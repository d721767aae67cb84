"""Takes the weights out of OpenVINO and ONNX exports, so that they convert as a checkpoint does."""
