"""A BRAIN consultant's work beside the search: sweeps of templates, and the choice of what to submit."""
