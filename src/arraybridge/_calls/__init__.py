"""What an operation is, and the one path that a call takes."""
