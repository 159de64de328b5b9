"""One module per file format that needs code."""
