"""Inner products of a forward and a backward message, with or without a step between them."""

from libc.math cimport log, sqrt
from libc.string cimport memset

from ttmrf._core.arena cimport Mark, release, take, take_bytes
from ttmrf._core.linalg cimport gemm
from ttmrf._core.simd cimport lane, load, quad, splat, store, vectorised

cdef double ONE = 1.0


cdef inline size_t size_of(const Carry* carry) noexcept nogil:
    return <size_t>carry.first * carry.gate * carry.second


cdef vectorised inner_product(const double* a, const double* b, size_t n,
                              double* result) noexcept nogil:
    cdef quad sums = splat(0)
    cdef size_t i
    for i in range(n // 4):
        sums += load(a + 4 * i) * load(b + 4 * i)
    cdef double total = lane(sums, 0) + lane(sums, 1) + lane(sums, 2) + lane(sums, 3)
    for i in range(n - n % 4, n):
        total += a[i] * b[i]
    result[0] = total


cdef double meet(const Carry* left, const Carry* right) noexcept nogil:
    cdef double result
    inner_product(left.data, right.data, size_of(left), &result)
    return result


cdef void rescale(Carry* carry) noexcept nogil:
    """Measure the norm, and take it out once it drifts far from 1."""
    cdef size_t i
    carry.norm = sqrt(meet(carry, carry))
    if carry.norm > 1e30 or 0 < carry.norm < 1e-30:
        for i in range(size_of(carry)):
            carry.data[i] /= carry.norm
        carry.log_scale += log(carry.norm)
        carry.norm = 1


cdef int open_overlap(Overlap* overlap, int width, Arena* arena) noexcept nogil:
    cdef int side
    overlap.arena = arena
    for side in range(2):
        overlap.ends[side] = <Carry*>take_bytes(arena, (width + 1) * sizeof(Carry))
        if overlap.ends[side] == NULL:
            return -1
        memset(overlap.ends[side], 0, (width + 1) * sizeof(Carry))
        overlap.ends[side][0] = Carry(&ONE, 1, 1, 1, 1, 0, 0)
    return 0


cdef void pair_up(Overlap* overlap, Message* first, Message* second) noexcept nogil:
    overlap.first, overlap.second = first, second
    overlap.n_valid[0] = overlap.n_valid[1] = 0


cdef void forget(Overlap* overlap, const Message* message, const Change* change,
                 int n_changed) noexcept nogil:
    overlap.n_valid[1] = min(overlap.n_valid[1], change.start)
    overlap.n_valid[0] = min(overlap.n_valid[0], message.size - change.start - n_changed)


cdef const Carry* from_end(Overlap* overlap, bint rightwards, int n_modes,
                           Arena* scratch) noexcept nogil:
    cdef int i
    cdef Carry* carry
    cdef const Carry* reached
    cdef Core* a
    cdef Core* b
    cdef double* half
    cdef Mark mark = scratch.top
    for i in range(overlap.n_valid[rightwards], n_modes):
        reached, carry = &overlap.ends[rightwards][i], &overlap.ends[rightwards][i + 1]
        a = &overlap.first.cores[i if rightwards else overlap.first.size - 1 - i]
        b = &overlap.second.cores[i if rightwards else overlap.second.size - 1 - i]
        carry.first, carry.second = (a.right, b.right) if rightwards else (a.left, b.left)
        carry.gate, carry.log_scale = 1, reached.log_scale
        if size_of(carry) > carry.capacity:
            carry.capacity = 2 * size_of(carry)
            carry.data = take(overlap.arena, carry.capacity)
        half = take(scratch, <size_t>a.left * a.states * b.right)
        if half == NULL or carry.data == NULL:
            return NULL
        if rightwards:
            gemm(False, False, a.left, b.states * b.right, b.left, reached.data, b.left,
                 b.data, b.states * b.right, False, half, b.states * b.right)
            gemm(True, False, a.right, b.right, a.left * a.states, a.data, a.right,
                 half, b.right, False, carry.data, b.right)
        else:
            gemm(False, False, a.left * a.states, b.right, a.right, a.data, a.right,
                 reached.data, b.right, False, half, b.right)
            gemm(False, True, a.left, b.left, b.states * b.right, half, b.states * b.right,
                 b.data, b.states * b.right, False, carry.data, b.left)
        release(scratch, mark)
        rescale(carry)
        overlap.n_valid[rightwards] = i + 1
    return &overlap.ends[rightwards][n_modes]


cdef vectorised add_through_gate(const double* source, const Gate* gate, int state, bint rightwards,
                                 int n_rows, int length, double* target) noexcept nogil:
    """Add to (row, bond, column) of ``target`` the source's bond carried through one state."""
    cdef int n_from = gate.left if rightwards else gate.right
    cdef int n_to = gate.right if rightwards else gate.left
    cdef Py_ssize_t a, b, row, column
    cdef double weight
    cdef const double* x
    cdef double* y
    for a in range(gate.left):
        for b in range(gate.right):
            weight = gate.data[(a * gate.states + state) * gate.right + b]
            if weight == 0:
                continue
            x, y = source + (a if rightwards else b) * length, target + (b if rightwards else a) * length
            for row in range(n_rows):
                column = 0
                while column + 4 <= length:
                    store(y + column, load(y + column) + splat(weight) * load(x + column))
                    column += 4
                while column < length:
                    y[column] += weight * x[column]
                    column += 1
                x += <size_t>n_from * length
                y += <size_t>n_to * length


cdef int push(const Carry* carry, const Core* first, const Gate* gate, const Core* second,
              int state, bint rightwards, Carry* result, Arena* scratch) noexcept nogil:
    cdef Carry out = carry[0]
    out.gate = gate.right if rightwards else gate.left
    if gate.reads:
        out.first = first.right if rightwards else first.left
    if gate.writes:
        out.second = second.right if rightwards else second.left
    out.data = take(scratch, size_of(&out))
    cdef Mark mark = scratch.top
    cdef int s, columns = carry.gate * carry.second
    cdef size_t gated_size = <size_t>out.first * out.gate * carry.second
    cdef double* read = take(scratch, <size_t>out.first * columns) if gate.reads else carry.data
    cdef double* gated = read
    if gate.data != NULL:
        gated = take(scratch, gated_size) if gate.writes else out.data
    if out.data == NULL or read == NULL or gated == NULL:
        return -1
    cdef int begin = max(state, 0), end = gate.states if state < 0 else state + 1
    for s in range(begin, end):
        if gate.reads:
            gemm(rightwards, False, out.first, columns, carry.first, first.data + s * first.right,
                 first.states * first.right, carry.data, columns, False, read, columns)
        if gate.data != NULL:
            if gate.writes or s == begin:
                memset(gated, 0, gated_size * sizeof(double))
            add_through_gate(read, gate, s, rightwards, out.first, carry.second, gated)
        if gate.writes:
            gemm(False, not rightwards, out.first * out.gate, out.second, carry.second, gated,
                 carry.second, second.data + s * second.right, second.states * second.right,
                 s > begin, out.data, out.second)
    release(scratch, mark)
    result[0] = out
    return 0
