"""All the tuning for speed and memory. None of it changes a result, beyond rounding.

The layers hold the equations, and the functions here wrap them. A layer computes the same
without its wrappers.

pieces.py     works through a grid in pieces, and recomputes them in training
threads.py    gives each of a CPU's threads its own piece in inference
hooks.py      says when the tuning must step aside for a user's hook or module
attention.py  PyTorch's attention kernel
products.py   linear layers, by the faster library for matrix products
constants.py  keeps the index tensors and tables that are the same at every step
compiling.py  runs each layer through `torch.compile`, if the user asks for that
fusing.py     gives compiled blocks their fused kernels
kernel/       our own attention kernel, in Triton
"""
