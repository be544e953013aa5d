"""The text that the roles are given."""
