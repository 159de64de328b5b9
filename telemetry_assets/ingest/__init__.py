"""Files in, input tables out."""
