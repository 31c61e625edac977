"""The names of the variables that key the random numbers of inference.

Whatever runs a program sets both before each run, so they are no state of the program's own.
"""

RUN_SEED = "session.seed"

RUN_NUMBER = "session.run"
"""The number of runs that the session has finished, with any of its programs."""
