"""A search's configuration: one model for each section, and the reading of the YAML file."""
