"""Where experiments, tables and reports live, and how they are replaced safely."""
