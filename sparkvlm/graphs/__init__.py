"""Private. Building blocks that write a forward pass as a runtime-neutral ONNX graph."""
