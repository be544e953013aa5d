"""Language models as proposer and reviewer. No provider's library is imported before a call is really made."""
