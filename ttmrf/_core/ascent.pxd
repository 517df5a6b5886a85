from libc.stdint cimport int32_t

from ttmrf._core.budget cimport Budget
from ttmrf._core.min_marginals cimport Scratch
from ttmrf._core.relaxation cimport Layout, Relaxation


cdef struct Status:  # of one variable
    int32_t n_alive
    int32_t label      # its one state, once it has been folded into its neighbours; else -1
    int32_t degree     # factors that still join it to others,
    int32_t ahead[2]   # and those among them with an earlier (0) or a later (1) variable


cdef struct Totals:
    long double constant
    double bound       # of the last sweep, less its rounding
    double magnitude   # of the terms in the constant, and of the negative energies
    int direction      # of the next sweep: 1 for forward
    int n_folded


# Totals, statuses, unary energies and messages lie in one block, so that a copy saves them all.
cdef struct Dual:
    const Layout* layout
    Totals* totals
    Status* status
    double* values     # unary energies, then messages
    double* slack      # laid out as the unary energies
    Scratch scratch
    int emptied        # the variable that the last sweep left with no state, or -1


cdef class Ascent:
    cdef Dual dual
    cdef readonly Relaxation relaxation
    cdef Budget budget
    cdef list arrays
    cdef Py_ssize_t n_bytes
    cdef readonly double slack_bound, negative
    cdef readonly bint whole

    cdef void* allocate(self, Py_ssize_t n_bytes, double fill) except NULL
    cdef int fill_unary(self, graph, const double* scale, const unsigned char* alive) except -1
    cdef void start_cliques(self) noexcept
    cdef bint advance(self, double cutoff, bint record) noexcept nogil
