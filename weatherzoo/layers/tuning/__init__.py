"""All the tuning for speed and memory. None of it changes a result, beyond rounding.

The layers hold the equations, and the functions here wrap them. A layer computes the same
without its wrappers.

pieces.py     works through a grid in pieces, and recomputes them in training
threads.py    gives each of a CPU's threads its own piece in inference
hooks.py      says when the tuning must step aside for a user's hook or module
attention.py  the attention kernel
products.py   linear layers, by the faster library for matrix products
"""
