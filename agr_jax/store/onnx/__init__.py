"""The default model as an ONNX graph.

It is written out here, since its shapes depend on the texts (windows, distinct words and n-grams), which no
converter of JAX programs can express. Each part names the code that it mirrors, and tests hold them equal.
"""
