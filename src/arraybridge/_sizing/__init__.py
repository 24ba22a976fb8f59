"""How large a model is, and where its work goes."""
