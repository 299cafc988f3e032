"""A model as one file: ONNX, or an archive that another workspace loads."""
