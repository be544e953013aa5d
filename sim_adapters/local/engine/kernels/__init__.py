"""The compiled kernels. They are a fixed set, so a new expression compiles nothing."""
