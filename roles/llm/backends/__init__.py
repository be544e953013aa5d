"""The ways to reach a model: a provider or server over HTTP, a program, or an agent that is connected to us."""
