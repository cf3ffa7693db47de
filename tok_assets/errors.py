"""The errors that a user can act on. Anything else that is raised is a fault of ours."""


class UserError(Exception):
    """A problem with the input, the settings or the machine. The message names the cause and the fix."""
