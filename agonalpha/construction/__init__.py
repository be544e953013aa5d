"""Portfolio construction on a local market: from many signals to one book that earns after costs.

During a search, `basis` judges each candidate by what it adds to a linear model of stocks' coming returns (`sample`,
`features`, `regression`). Afterwards `fitting` adds a neural network and boosted trees (`nonlinear`) and chooses how to
trade (`optimizer`, `risk`), and `model` trades the fitted model on any days. docs/portfolio.md gives the method.
"""
