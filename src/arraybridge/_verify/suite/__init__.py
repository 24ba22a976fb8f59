"""The conformance suite. `arraybridge.testing` is its public face."""
