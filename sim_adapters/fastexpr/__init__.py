"""The FASTEXPR language."""
