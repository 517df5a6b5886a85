"""The exceptions and the warning that ttmrf raises."""


class Error(Exception):
    """Base of every error that ttmrf raises on purpose."""


class ModelError(Error, ValueError):
    """A model, its evidence or an option is invalid."""


class FormatError(Error, ValueError):
    """A file cannot be read, or a model cannot be written in the chosen format."""


class ZeroProbabilityError(Error):
    """No labelling has positive weight, given the evidence."""


class ResourceLimitError(Error):
    """No answer is possible within the time or the memory allowed."""


class AccuracyWarning(UserWarning):
    """An answer misses the requested tolerance; its ``error`` says by how much."""
