"""What a search has learned from its finished nodes, for the proposers of later ones."""
