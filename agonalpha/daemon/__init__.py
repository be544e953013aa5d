"""The search daemon: starts or resumes a run, dispatches workers, and decides when to stop."""
