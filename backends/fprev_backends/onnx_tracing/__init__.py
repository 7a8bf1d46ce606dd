"""Following ONNX Runtime: the nodes of a graph as it has optimised them, one by one."""
