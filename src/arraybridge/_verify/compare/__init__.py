"""`compare`: where two models, or two recorded runs, part."""
