"""`sim serve`: the local simulator behind BRAIN's HTTP protocol."""
