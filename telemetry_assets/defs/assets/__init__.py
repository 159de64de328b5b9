"""The assets, with one module per stage."""
