"""A world model as environments."""
