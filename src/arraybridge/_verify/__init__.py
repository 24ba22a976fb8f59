"""Tools that judge results: the conformance suite, `crosscheck` and recordings."""
