"""What is timed: one module for each kind of feature."""
