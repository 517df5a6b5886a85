# The one multiply-and-round kernel: it acts on a window of consecutive cores of a train.

from ttmrf._core.arena cimport Arena


cdef struct Core:
    double* data  # (left, states, right) in C order; never changed once made
    int left
    int states
    int right


cdef struct Gate:
    # One core of an operator that is diagonal in each mode: (left, states, right) in C order.
    # With data NULL it is the identity: left == right, and it reads and writes its mode.
    const double* data
    int left
    int states
    int right
    bint reads   # the train has this mode; otherwise the gate inserts it
    bint writes  # the result has this mode; otherwise it is summed out


cdef struct Truncation:
    double tol         # in: relative 2-norm that each bond may drop
    int max_rank       # in
    double dropped     # out: relative 2-norm dropped in the whole window
    double log_scale   # out: log of the norm taken out of the result; -inf if it is zero
    int rank           # out: the largest new bond
    int sign           # out: of the scalar that results when no gate writes; otherwise 1


cdef struct Carry:
    # Part of a window contracted up to a bond: (gate_bond, core_bond, width) in C order, where
    # `width` runs over all that was left open. With data NULL it is the identity on core_bond.
    double* data
    int gate_bond
    int core_bond
    int width


# Multiply `cores` (one per gate that reads) by `gates`, whose outer bonds are 1, and round.
# The cores outside the window must be orthonormal towards it; nothing is assumed of those inside.
# `result` receives one core per gate that writes, with data in `keep`: of norm 1 together, and
# orthonormal but for the last (`centre_last`) or the first. With no gate reading, or none
# writing, the window is the whole train. `scratch` is left as it was found.
# Returns 0, or -1 if an arena is full.
cdef int multiply_and_round(const Core* cores, const Gate* gates, int n_gates, bint centre_last,
                            Truncation* truncation, Core* result, Arena* keep,
                            Arena* scratch) noexcept nogil

# Move the centre from pair[0] to pair[1] (`rightwards`) or back, exactly. New data is in `keep`.
cdef int shift_centre(const Core* pair, bint rightwards, Core* result, Arena* keep,
                      Arena* scratch) noexcept nogil

# Take `carry` across one gate and, if that reads, its core. A mode that the gate writes joins the
# width as its slower index. The new data is in `scratch`, and is not rescaled.
cdef int push(Carry* carry, const Core* core, const Gate* gate, bint rightwards,
              Arena* scratch) noexcept nogil
