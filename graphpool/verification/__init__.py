"""Running a model and its compiled form in onnxruntime, and comparing what they give."""
