"""Running a traced graph on the kernels, with no Python between them."""
