"""The servers over the Python API: the review page, the JSON API, forwarded commands and MCP."""
