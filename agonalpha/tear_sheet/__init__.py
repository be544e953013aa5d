"""Tear sheets: what a signal predicts, for how long, what it is exposed to, and what it earns after costs."""
