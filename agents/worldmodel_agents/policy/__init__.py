"""Learning in imagination."""
