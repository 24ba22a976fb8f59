"""The ladder: one operation, timed over sizes on every target."""
