"""Other exporters' names, for `--compat`. Each module has PREFIX, FAMILIES and `samples`."""

NAMES = ("dcgm", "jobstats")
