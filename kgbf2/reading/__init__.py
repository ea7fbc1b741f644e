"""The building blocks of loaders: the loader interface, input files, table and XML parsing, and limits."""
