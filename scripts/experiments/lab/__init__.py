"""What the experiments share: their data, fits, measurements and output."""
