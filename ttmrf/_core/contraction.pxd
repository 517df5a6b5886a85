from libc.stdint cimport int32_t, int64_t

from ttmrf._core.budget cimport Budget

cdef enum:
    MAX_AXES = 64
    MAX_THREADS = 64
    BLOCK = 8192         # most entries of one table that a thread holds at a time
    SCRATCH = 4 * BLOCK  # doubles per thread
    SMALL_WORK = 2048    # contractions with no more terms than this need no scratch

cdef enum Semiring:
    SUM_PRODUCT  # on weights
    MIN_SUM      # on energies
    SOFT_MIN     # the sum of products, on energies


cdef struct Axis:
    int64_t size
    int64_t stride[3]  # in each of three tables; 0 where a table lacks the axis


cdef struct Loops:
    int n_axes
    int64_t work       # the product of the axes' sizes
    int64_t size[3]
    Axis axes[MAX_AXES]  # innermost first


cdef struct Scope:
    int32_t* axes      # increasing, and so outermost first
    int n_axes


cdef void nest_loops(Loops* loops, Scope first, Scope second, Scope third,
                     const int32_t* n_states) noexcept nogil
cdef void swap_tables(Loops* loops, int first, int second) noexcept nogil
cdef bint contract(Semiring semiring, const Loops* loops, double* out, const double* a,
                   const double* b, double* scratch, Budget budget) noexcept nogil
