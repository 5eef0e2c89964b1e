"""The exception that is shown to users without a traceback."""


class FoldstackError(Exception):
    """An error that the user can fix. The message names the file, the location, the invalid value and the fix."""
