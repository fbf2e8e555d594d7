"""A run's result, its folder, resuming and its report."""
