"""Breaks real servers and workers under load, and then accounts for every record. Run it with scripts/chaos."""
