"""The one exception that means "the user can fix this"."""


class InputError(ValueError):
    """A mistake in a user's file or command. Its message is one line that names the place and the cure."""
