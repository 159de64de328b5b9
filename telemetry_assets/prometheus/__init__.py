"""Fetches a window of samples from Prometheus, or a compatible server, into the landing folder."""
