"""All the tuning for speed and memory. None of it changes a result, beyond rounding.

blocks.py     runs a block's equations and a stage's blocks
pieces.py     works through a grid in pieces, and recomputes them in training
threads.py    gives each of a CPU's threads its own piece in inference
hooks.py      says when the tuning must step aside for a user's hook or module
attention.py  the attention kernel
products.py   linear layers and the MLP
onednn.py     oneDNN's matrix product, and the timing that decides whether to use it
gather.py     picks tokens by index
memory.py     the C allocator
"""
