"""The VecEnv, and what adapts spaces and algorithms."""
