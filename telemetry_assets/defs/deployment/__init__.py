"""How the product is served and run. Private Dagster imports belong here alone."""
