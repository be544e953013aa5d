"""The compiled loops that do the arithmetic. They are a fixed set, so a new expression compiles nothing.

A panel is a float32 array of days by stocks, in which NaN is a gap. Kernels work on lanes (see simd/lanes.py).
"""
