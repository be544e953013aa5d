"""Which lineage to extend next: a pending-aware Monte Carlo search tree with progressive widening, and its replay."""
