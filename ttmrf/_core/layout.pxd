from libc.stdint cimport int64_t

from ttmrf._core.arena cimport Arena
from ttmrf._core.budget cimport Budget
from ttmrf._core.neighbours cimport Neighbours
from ttmrf._core.steps cimport Step


# Replace each step's slots by its window, and return the most modes that a message has.
cdef int lay_out(Neighbours near, Step* steps, const int64_t* path_start, Py_ssize_t n_paths,
                 Arena* arena, Budget budget) except -1
