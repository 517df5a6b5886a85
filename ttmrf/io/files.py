"""Read and write models, in the format that a file's extension names."""

from collections.abc import Hashable
from importlib import import_module
from typing import Literal

from ttmrf.errors import FormatError, ModelError
from ttmrf.io.streams import PathLike, extensions, naming, reading
from ttmrf.model.model import Model

_TEXT_FORMATS = {".uai": "uai", ".fg": "libdai", ".bif": "bif"}
HDF5_EXTENSIONS = (".h5", ".hdf5")


def read(
    path: PathLike,
    *,
    group: str | None = None,
    values: Literal["energies", "weights"] | None = None,
) -> Model:
    """Read a model from OpenGM (.h5), UAI (.uai), libDAI (.fg) or BIF (.bif).

    The text formats may also end in .gz or .xz. For OpenGM, ``group`` chooses among several
    models, and ``values="weights"`` says that the factors multiply; the default is energies,
    which add. Raises FormatError, naming the place, if the file is invalid or beyond the limits.
    """
    if values not in (None, "energies", "weights"):
        raise ModelError(f"values must be 'energies' or 'weights', not {values!r}")
    with naming(path):
        name = format_of(path)
        if name == "opengm":
            from ttmrf.io.opengm import reader

            return reader.read(path, group, values or "energies")
        if group is not None or values == "energies":
            raise FormatError("this format holds one model, of weights; drop group and values")
        with reading(path) as stream:
            return import_module(f"ttmrf.io.{name}").read(stream)


def read_evidence(path: PathLike, model: Model | None = None) -> dict[Hashable, Hashable]:
    """Read a UAI evidence file, of either dialect, as {variable: state}.

    The file holds positions. Given the model, they are checked and turned into its names.
    """
    from ttmrf.io import uai

    with naming(path), reading(path) as stream:
        return uai.read_evidence(stream, model)


def format_of(path: PathLike) -> str:
    """Return the name of the module for a model file; raise FormatError if there is none."""
    extension, compression = extensions(path)
    if extension in HDF5_EXTENSIONS and not compression:
        return "opengm"
    if extension not in _TEXT_FORMATS:
        raise FormatError(
            "the extension gives the format: use .uai, .fg or .bif (each also with .gz or .xz), "
            "or .h5"
        )
    return _TEXT_FORMATS[extension]
