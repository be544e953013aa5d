"""A run on disk: the database, its one writer, and the files that mirror it."""
