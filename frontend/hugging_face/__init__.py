"""`abele import`: a transformers checkpoint becomes a graph whose weights stay in its files."""
