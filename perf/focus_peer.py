"""Time CFXplorer. `focus_speed.py` runs this in its environment, with the arguments DIRECTORY ITERATIONS CLOCK.

CLOCK names a function of `time`.
"""

import pickle
import sys
import time
from pathlib import Path

from cfxplorer import Focus
from keras.optimizers import Adam

directory, iterations, clock = Path(sys.argv[1]), int(sys.argv[2]), getattr(time, sys.argv[3])
model, rows, hyperparameters = pickle.loads((directory / "problem.pickle").read_bytes())
hyperparameters["lr"] = hyperparameters.pop("learning_rate")
# TensorFlow initializes itself in its first operations, which the extrapolation would multiply.
# CFXplorer's default optimizer is one shared object, which can serve only one call.
Focus(distance_function="l1", optimizer=Adam(), num_iter=1, verbose=0, **hyperparameters).generate(model, rows)
focus = Focus(distance_function="l1", num_iter=iterations, verbose=0, **hyperparameters)
started = clock()
focus.generate(model, rows)
(directory / "seconds").write_text(str(clock() - started))
