"""Certificates and the stability report: how far a model can be trusted."""
