"""The one kind of error that is shown without a traceback."""


class Problem(Exception):
    """Something the admin can mend. The message is one line that names the cause."""
