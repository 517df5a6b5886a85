"""The loops that read UAI and libDAI files. Arrays grow with the text, not with its claims."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

import numpy as np

from ttmrf._core.scanner cimport Scanner, extend

cdef int64_t ANY = 999_999_999_999_999_999


cdef inline int append(bytearray array, int64_t value) except -1:
    (<int64_t*>extend(array, 8))[0] = value
    return 0


cdef tuple as_arrays(tuple arrays):
    return tuple([np.frombuffer(array, np.int64) for array in arrays])


cdef int check_size(Scanner text, int64_t factor, double total, int64_t most) except -1:
    if total > most:
        raise text.error(
            f"with factor {factor} the tables have {total:.3g} entries; the limit is {most}"
        )
    return 0


cdef int check_distinct(Scanner text, int64_t factor, const int64_t* scope, int order) except -1:
    cdef int i, j
    for i in range(order):
        for j in range(i):
            if scope[i] == scope[j]:
                raise text.error(f"factor {factor} lists variable {scope[i]} twice")
    return 0


def wholes(Scanner text, int64_t count, int64_t least, int64_t most, str what):
    """Read ``count`` whole numbers."""
    cdef bytearray values = bytearray()
    cdef int64_t i
    for i in range(count):
        append(values, text.whole(least, most, what, i))
    return np.frombuffer(values, np.int64)


def uai_scopes(
    Scanner text, int64_t n_factors, const int32_t[::1] n_states, int max_order, int64_t max_entries
):
    """Read the scopes; return ``scope_start``, ``scope`` and ``table_start``."""
    cdef bytearray scope_start = bytearray(8), scopes = bytearray(), table_start = bytearray(8)
    cdef int64_t factor, axis, order, n_variables = n_states.shape[0]
    cdef int64_t* scope
    cdef double size, total = 0
    for factor in range(n_factors):
        order = text.whole(
            0, min(n_variables, max_order), "the number of variables of factor {}", factor
        )
        scope, size = <int64_t*>extend(scopes, 8 * order), 1
        for axis in range(order):
            scope[axis] = text.whole(0, n_variables - 1, "a variable of factor {}", factor)
            size *= n_states[scope[axis]]
        total += size
        check_distinct(text, factor, scope, order)
        check_size(text, factor, total, max_entries)
        append(scope_start, len(scopes) // 8)
        append(table_start, <int64_t>total)
    return as_arrays((scope_start, scopes, table_start))


def uai_tables(Scanner text, const int64_t[::1] table_start, after_length=None):
    """Read the tables, calling ``after_length`` between each one's length and its weights."""
    cdef bytearray energies = bytearray()
    cdef int64_t factor, entry, size
    cdef double* table
    for factor in range(table_start.shape[0] - 1):
        size = table_start[factor + 1] - table_start[factor]
        text.whole(size, size, "the length of the table of factor {}", factor)
        if after_length is not None:
            after_length()
        table, index = <double*>extend(energies, 8 * size), <object>factor
        for entry in range(size):
            table[entry] = text.energy("a weight of factor {}", index)
    return np.frombuffer(energies)


cdef inline int64_t transposed(int64_t position, const int64_t* shape, int order) noexcept:
    """Turn a position with the first axis fastest into one with the last axis fastest."""
    cdef unsigned int rest = position, result = 0, size
    cdef int axis
    for axis in range(order):
        size = shape[axis]
        result = result * size + rest % size
        rest //= size
    return result


def fg_factors(
    Scanner text, int64_t n_factors, int max_order, int64_t max_entries, int64_t max_omitted
):
    """Read libDAI's factors.

    Returns ``scope_start``, the scopes' labels and state counts, each factor's line,
    ``table_start`` and the energies.
    """
    cdef bytearray scope_start = bytearray(8), labels = bytearray(), counts = bytearray()
    cdef bytearray lines = bytearray(), table_start = bytearray(8), energies = bytearray()
    cdef int64_t factor, axis, order, listed, omitted = 0
    cdef int64_t* scope
    cdef int64_t* shape
    cdef double* table
    cdef double size, total = 0
    for factor in range(n_factors):
        order = text.whole(0, max_order, "the number of variables of factor {}", factor)
        append(lines, text.line)
        scope = <int64_t*>extend(labels, 8 * order)
        for axis in range(order):
            scope[axis] = text.whole(0, ANY, "a variable of factor {}", factor)
        check_distinct(text, factor, scope, order)
        shape, size = <int64_t*>extend(counts, 8 * order), 1
        for axis in range(order):
            shape[axis] = text.whole(1, ANY, "a state count of factor {}", factor)
            size *= shape[axis]
        total += size
        check_size(text, factor, total, max_entries)
        listed = text.whole(0, <int64_t>size, "the number of entries of factor {}", factor)
        omitted += <int64_t>size - listed
        if omitted > max_omitted:
            raise text.error(
                f"with factor {factor} the tables leave out {omitted} zeros; "
                f"the limit is {max_omitted}"
            )
        table = <double*>extend(energies, 8 * <int64_t>size)
        fg_table(text, table, <int64_t>size, listed, shape, order, factor)
        append(scope_start, len(labels) // 8)
        append(table_start, <int64_t>total)
    return *as_arrays((scope_start, labels, counts, lines, table_start)), np.frombuffer(energies)


cdef int fg_table(
    Scanner text, double* table, int64_t size, int64_t listed, const int64_t* shape, int order,
    int64_t factor,
) except -1:
    cdef int64_t entry, position
    cdef double* place
    cdef object index = factor
    for entry in range(size):
        table[entry] = -INFINITY  # no weight has this energy, so it marks what is not yet listed
    for entry in range(listed):
        position = text.whole(0, size - 1, "a position in the table of factor {}", factor)
        place = &table[transposed(position, shape, order)]
        if place[0] != -INFINITY:
            raise text.error(f"factor {factor} lists position {position} twice")
        place[0] = text.energy("a weight of factor {}", index)
    for entry in range(size):
        if table[entry] == -INFINITY:
            table[entry] = INFINITY
    return 0
