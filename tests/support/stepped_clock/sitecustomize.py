"""On PYTHONPATH, it sets a process's wall clock off by the size of the file $CLOCK_FILE, less a day, in seconds."""

import os
import time

_real = time.time_ns
time.time_ns = lambda: _real() + (os.stat(os.environ["CLOCK_FILE"]).st_size - 86400) * 10**9
time.time = lambda: time.time_ns() / 1e9
