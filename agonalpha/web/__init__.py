"""The dashboard. Pages and charts are rendered on the server, so an export shows the same without one."""
