"""Speed measurements: the asv suite, the regression gate and the race against peers."""
