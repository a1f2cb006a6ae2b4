"""What saving and loading raise."""


class CheckpointError(Exception):
    """Something could not be saved or loaded. The message says what, and why."""


class DamagedError(CheckpointError):
    """The file is not what was written, so an older one is the best there is."""


class MissingError(CheckpointError, FileNotFoundError):
    """There is no such file or checkpoint."""
