"""Training a network on rollouts."""
