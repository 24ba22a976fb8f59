"""The regression gate: the asv suite on two commits, timed in turns."""
