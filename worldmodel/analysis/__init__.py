"""Certificates and measurements of a core, as data."""
