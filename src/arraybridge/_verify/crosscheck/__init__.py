"""Judge a run's operations on each target: at once, or later from a recording."""
