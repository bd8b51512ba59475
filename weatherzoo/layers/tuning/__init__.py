"""All the tuning for speed and memory. None of it changes a result, beyond rounding.

pieces.py     works through a grid in pieces, and recomputes them in training
threads.py    gives each of a CPU's threads its own piece in inference
products.py   linear layers and the MLP
onednn.py     oneDNN's matrix product, and the measurement that decides whether to use it
attention.py  the attention kernel
gather.py     picks tokens by index
hooks.py      when the tuning must step aside for a user's hook or module
memory.py     the C allocator
"""
