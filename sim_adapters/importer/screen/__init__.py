"""The last stage of an import: fields are screened for look-ahead and bad values."""
