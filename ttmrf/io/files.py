"""Read and write models, in the format that a file's extension names."""

from collections.abc import Hashable
from importlib import import_module
from typing import Literal

from ttmrf.errors import FormatError, ModelError
from ttmrf.io.streams import PathLike, extensions, naming, reading, writing
from ttmrf.model.model import Model

# The modules that read and write each text format.
_TEXT_FORMATS = {
    ".uai": ("uai", "uai"),
    ".fg": ("libdai", "libdai"),
    ".bif": ("bif.reader", "bif.writer"),
}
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
        extension = format_of(path)
        if extension in HDF5_EXTENSIONS:
            from ttmrf.io.opengm import reader

            return reader.read(path, group, values or "energies")
        if group is not None or values == "energies":
            raise FormatError("this format holds one model, of weights; drop group and values")
        with reading(path) as stream:
            return import_module(f"ttmrf.io.{_TEXT_FORMATS[extension][0]}").read(stream)


def write(model: Model, path: PathLike, *, group: str = "gm") -> None:
    """Write a model in the format of the extension; ``group`` names it in an OpenGM file.

    Only BIF keeps names, as text; elsewhere variables and states are known by position. Raises
    FormatError if the format cannot hold the model. A failure leaves an existing file as it was.
    """
    if not isinstance(model, Model):
        raise ModelError(f"write takes a model and then a path; got {type(model).__name__} first")
    with naming(path):
        extension = format_of(path)
        with writing(path) as stream:
            if extension in HDF5_EXTENSIONS:
                from ttmrf.io.opengm import writer

                writer.write(model, stream, group)
            else:
                import_module(f"ttmrf.io.{_TEXT_FORMATS[extension][1]}").write(model, stream)


def read_evidence(path: PathLike, model: Model | None = None) -> dict[Hashable, Hashable]:
    """Read a UAI evidence file, of either dialect, as {variable: state}.

    The file holds positions. Given the model, they are checked and turned into its names.
    """
    from ttmrf.io import uai

    with naming(path), reading(path) as stream:
        return uai.read_evidence(stream, model)


def format_of(path: PathLike) -> str:
    """Return the extension that gives a model file's format; raise FormatError if none does."""
    extension, compression = extensions(path)
    if extension not in _TEXT_FORMATS and (compression or extension not in HDF5_EXTENSIONS):
        raise FormatError(
            "the extension gives the format: use .uai, .fg or .bif (each also with .gz or .xz), "
            "or .h5"
        )
    return extension
