"""Other exporters' names, for `--compat`. Each module has PREFIX, FAMILIES and `samples`."""

MODULES = {"dcgm": ("dcgm",), "jobstats": ("jobstats", "jobstats_host")}
NAMES = tuple(MODULES)
