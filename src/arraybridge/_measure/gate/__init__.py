"""The regression gate: any asv suite on two commits, timed in turns."""
