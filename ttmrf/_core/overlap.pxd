from ttmrf._core.arena cimport Arena
from ttmrf._core.message cimport Change, Message
from ttmrf._core.window cimport Core, Gate


cdef struct Carry:
    # Two trains, and an operator between them, contracted from one end up to a bond.
    double* data  # (first, gate, second) in C order
    int first
    int gate
    int second
    double norm       # of `data`
    double log_scale  # taken out of `data`
    size_t capacity


cdef struct Overlap:
    # The contractions of two messages from each end, kept while the cores in them stay the same.
    Message* first
    Message* second
    Carry* ends[2]  # [rightwards][number of modes]
    int n_valid[2]
    Arena* arena


cdef int open_overlap(Overlap* overlap, int width, Arena* arena) noexcept nogil
cdef void pair_up(Overlap* overlap, Message* first, Message* second) noexcept nogil

# Forget what depends on the cores that `change` covers, of which there are now `n_changed`.
cdef void forget(Overlap* overlap, const Message* message, const Change* change,
                 int n_changed) noexcept nogil

# Return the contraction of the first (`rightwards`) or last `n_modes`; NULL if memory ran out.
cdef const Carry* from_end(Overlap* overlap, bint rightwards, int n_modes,
                           Arena* scratch) noexcept nogil

# Push a carry through one mode, with the gate held in one `state`, or in all if that is -1.
# The gate reads `first` and writes `second`; a core that it lacks is ignored. Data is in `scratch`.
cdef int push(const Carry* carry, const Core* first, const Gate* gate, const Core* second,
              int state, bint rightwards, Carry* result, Arena* scratch) noexcept nogil

cdef void rescale(Carry* carry) noexcept nogil

# The inner product of two carries' data, without their log scales.
cdef double meet(const Carry* left, const Carry* right) noexcept nogil
