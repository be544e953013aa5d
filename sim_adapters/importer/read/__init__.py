"""The first stage of an import: files of any vendor's form become rows of dates, symbols and values."""
