"""The fused attention kernel, which compiled layers use on a GPU.

programs.py   the Triton programs, forward and backward; the only module that imports Triton
tables.py     a `WindowLayout` as the index tables that the programs read
operator.py   the programs as a PyTorch operator with a gradient
check.py      what the kernel serves, and its comparison with PyTorch's at its first use
"""
