"""What a run's alphas are worth on days that its search never saw. Nothing here is ever read by a search."""
