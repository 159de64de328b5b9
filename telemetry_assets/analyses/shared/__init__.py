"""What all analyses use: the interface, charts, statistics and integration."""
