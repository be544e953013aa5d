"""Other people's notations for alphas, each defined in FASTEXPR. `fastexpr/translation.py` reads them."""
