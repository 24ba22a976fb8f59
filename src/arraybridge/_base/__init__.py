"""Small tools that know nothing of backends."""
