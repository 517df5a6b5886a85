"""File formats and other libraries: each module builds or reads a model."""
