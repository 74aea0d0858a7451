"""The errors that are shown without a traceback."""


class Problem(Exception):
    """Something the admin can mend. The message is one line that names the cause."""


class UsageError(Problem):
    """The question itself is wrong, as with a time that cannot be read. A command then exits with status 2."""
