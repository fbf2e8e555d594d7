"""Spaces, rollouts, and the ways to get them: environments, arrays, tables and Minari."""
