"""The operations: each has its checks and one portable body."""
