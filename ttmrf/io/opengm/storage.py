"""Open the members of an HDF5 file, refusing any that would lead outside it or fill memory."""

from typing import Any

import h5py
import numpy as np

from ttmrf._typing import Floats
from ttmrf.errors import FormatError
from ttmrf.io import limits

_GZIP_RATIO = 1100  # a little more than deflate can reach
_SMALL = 2**24  # bytes, too few to matter


def member(group: h5py.Group, path: str, kind: type) -> Any:
    """Return the group or dataset at ``path``, through hard links alone."""
    found = group
    for name in filter(None, path.split("/")):
        place = f"{found.name.rstrip('/')}/{name}"
        link = found.get(name, getlink=True) if isinstance(found, h5py.Group) else None
        if link is None:
            raise FormatError(f"{place} is missing")
        if not isinstance(link, h5py.HardLink):
            raise FormatError(f"{place} is a link, and links are not followed; copy its target in")
        found = found[name]
    if not isinstance(found, kind):
        raise FormatError(f"{found.name} is not a {kind.__name__.lower()}")
    return found


def model_groups(file: h5py.File) -> list[str]:
    """Return the names of the top-level groups that hold a model, or that link elsewhere."""
    return [
        name
        for name in file
        if not isinstance(file.get(name, getlink=True), h5py.HardLink)
        or (isinstance(file[name], h5py.Group) and "header" in file[name])
    ]


def wholes(
    group: h5py.Group, name: str, length: int | None = None, most: int = limits.MAX_ENTRIES
) -> np.ndarray:
    """Read a dataset of indices, as uint64: ``length`` of them if that is known."""
    return _read(group, name, "iu", length, min(most, limits.MAX_ENTRIES)).astype(
        np.uint64, copy=False
    )


def reals(group: h5py.Group, name: str, length: int | None = None) -> Floats:
    with np.errstate(invalid="ignore", over="raise"):
        return _read(group, name, "iuf", length, limits.MAX_ENTRIES).astype(np.float64, copy=False)


def _read(group: h5py.Group, name: str, kinds: str, length: int | None, most: int) -> np.ndarray:
    dataset = member(group, name, h5py.Dataset)
    place = dataset.name
    if dataset.is_virtual or dataset.external:
        raise FormatError(f"{place} keeps its data in other files; copy the data in")
    if dataset.ndim != 1 or dataset.dtype.kind not in kinds:
        raise FormatError(f"{place} must be a list of {'numbers' if 'f' in kinds else 'integers'}")
    if length is not None and dataset.size != length:
        raise FormatError(f"{place} has {dataset.size} numbers, where {length} are needed")
    if dataset.size > most:
        raise FormatError(f"{place} has {dataset.size} numbers; the limit is {most}")
    unpacked = max((dataset.size, *(dataset.chunks or ()))) * dataset.dtype.itemsize
    stored = min(dataset.id.get_storage_size(), dataset.file.id.get_filesize())
    if unpacked > _SMALL + stored * _GZIP_RATIO:
        raise FormatError(f"{place} claims {unpacked} bytes but stores only {stored}")
    numbers = np.empty(dataset.shape, dataset.dtype)
    if numbers.size:
        dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, numbers)
    return numbers
