"""Files: checkpoints, and writing them safely."""
