"""Models as ONNX graphs, which run without this package."""
