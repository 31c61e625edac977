"""The choice of the variables that train, with a reason for each."""
