"""Assign a role to each column of a delimited table, from options, a known layout, the header or the data."""
