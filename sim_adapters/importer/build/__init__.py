"""The second stage of an import: rows become panels of days by stocks, adjusted and dated."""
