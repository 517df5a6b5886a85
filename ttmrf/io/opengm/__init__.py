"""OpenGM 2 models in HDF5."""
