"""Vector arithmetic and compilation. All use of Numba's and LLVM's internals is in this package."""
