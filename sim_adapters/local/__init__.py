"""The local simulator: markets, the compiled engine and the backtester."""
