"""Following runtimes whose arrays never change once they are made: JAX and ONNX Runtime. They are a run's guests."""
