"""Chooses what the next node builds on, by a Monte Carlo search tree or a graph of trials, and replays its log."""
