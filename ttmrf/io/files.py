"""Read and write models, in the format that a file's extension names."""

from collections.abc import Hashable
from importlib import import_module
from types import ModuleType

from ttmrf.errors import FormatError
from ttmrf.io.streams import PathLike, extensions, naming, reading
from ttmrf.model.model import Model

_FORMATS = {".uai": "uai", ".fg": "libdai", ".bif": "bif", ".h5": "opengm", ".hdf5": "opengm"}


def read(path: PathLike) -> Model:
    with naming(path):
        module = _module_for(path)
        with reading(path) as stream:
            return module.read(stream)


def read_evidence(path: PathLike, model: Model | None = None) -> dict[Hashable, Hashable]:
    from ttmrf.io import uai

    with naming(path), reading(path) as stream:
        return uai.read_evidence(stream, model)


def _module_for(path: PathLike) -> ModuleType:
    extension = extensions(path)[0]
    if extension not in _FORMATS:
        raise FormatError(
            "the extension gives the format: use .uai, .fg or .bif (each also with .gz or .xz), "
            "or .h5"
        )
    return import_module(f"ttmrf.io.{_FORMATS[extension]}")
