"""The MCP server, through which a connected agent explores a market, reads runs, and plays a role in a search."""
