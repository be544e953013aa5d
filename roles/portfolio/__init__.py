"""The portfolio: which alphas are held together, and in what proportions."""
