"""The one multiply-and-round kernel: it acts on a window of consecutive cores of a train.

The product's cores are never formed. A first sweep, from the end where the centre will lie,
finds at each bond a square root of the Gram matrix of all that is beyond it. A second sweep
comes back, and at each bond projects on the basis that matters most under that weighting.
Until the first sweep has had to compress, its carry is the dense tensor, which is split directly.
"""

from libc.limits cimport INT_MAX
from libc.math cimport INFINITY, log, sqrt
from libc.string cimport memset

from ttmrf._core.arena cimport Arena, Mark, release, take, take_bytes
from ttmrf._core.linalg cimport copy_scaled, gemm, keep_in_range, multiply, sum_of_squares
from ttmrf._core.lowrank cimport Split, split


cdef struct Passage:
    # A core or gate as a carry meets it: entry (near, state, far).
    const double* data
    int near
    int far
    Py_ssize_t near_step
    Py_ssize_t state_step
    Py_ssize_t far_step


cdef inline Passage passage(const double* data, int left, int states, int right,
                            bint rightwards) noexcept nogil:
    cdef Py_ssize_t row = <Py_ssize_t>states * right
    if rightwards:
        return Passage(data, left, right, row, right, 1)
    return Passage(data, right, left, 1, right, row)


cdef inline Py_ssize_t height(const Carry* carry) noexcept nogil:
    return <Py_ssize_t>carry.gate_bond * carry.core_bond


cdef inline void clear(Py_ssize_t m, Py_ssize_t n, double* c, Py_ssize_t ldc) noexcept nogil:
    cdef Py_ssize_t i
    if n == ldc:
        m, n = 1, m * n
    for i in range(m):
        memset(c + i * ldc, 0, n * sizeof(double))


cdef struct Slab:
    # Where one state's share of a new carry goes: blocks of `rows` x `width`, one per gate bond.
    double* data
    int rows
    int width
    Py_ssize_t step
    bint accumulate


cdef inline void mix_blocks(const Passage* gate, int far, const double* blocks, int rows,
                            int width, bint accumulate, double* target,
                            Py_ssize_t step) noexcept nogil:
    """target (+)= the sum over `near` of gate[near, far] blocks[near], skipping zeros."""
    cdef double weight
    cdef Py_ssize_t near
    for near in range(gate.near):
        weight = gate.data[near * gate.near_step + far * gate.far_step]
        if weight != 0:
            copy_scaled(rows, width, weight, blocks + near * rows * width, width, 1, accumulate,
                        target, step)
            accumulate = True
    if not accumulate:
        clear(rows, width, target, step)


cdef inline void apply_gate(const Passage* gate, bint dense, const double* blocks,
                            const Slab* out) noexcept nogil:
    cdef Py_ssize_t i, block = <Py_ssize_t>out.rows * out.width
    if dense and out.step == out.width:
        multiply(gate.far, block, gate.near, 1, gate.data, gate.far_step, gate.near_step, blocks,
                 block, out.accumulate, out.data, block)
    elif dense:
        for i in range(out.rows):
            multiply(gate.far, out.width, gate.near, 1, gate.data, gate.far_step, gate.near_step,
                     blocks + i * out.width, block, out.accumulate, out.data + i * out.step,
                     out.rows * out.step)
    else:
        for i in range(gate.far):
            mix_blocks(gate, i, blocks, out.rows, out.width, out.accumulate,
                       out.data + i * out.rows * out.step, out.step)


cdef inline void apply_core(const Passage* core, double weight, const double* block, int width,
                            bint accumulate, double* target, Py_ssize_t step) noexcept nogil:
    """target (+)= weight core^T block, where a NULL block is the identity."""
    if block == NULL:
        copy_scaled(core.far, width, weight, core.data, core.far_step, core.near_step, accumulate,
                    target, step)
    else:
        multiply(core.far, width, core.near, weight, core.data, core.far_step, core.near_step,
                 block, width, accumulate, target, step)


cdef inline int count_nonzero(const double* x, int n, Py_ssize_t step, int* last) noexcept nogil:
    cdef int count = 0, i
    for i in range(n):
        if x[i * step] != 0:
            count += 1
            last[0] = i
    return count


cdef inline void push_state(const Carry* carry, const Passage* core, const Passage* gate,
                            const Slab* out, double* work) noexcept nogil:
    """Apply one state's slices, in the order that multiplies by the core less often."""
    cdef Py_ssize_t block = <Py_ssize_t>carry.core_bond * carry.width, i
    cdef int n_entries = 0, n_near = 0, n_far = 0, count, last = 0
    cdef double* target
    for i in range(gate.near):
        count = count_nonzero(gate.data + i * gate.near_step, gate.far, gate.far_step, &last)
        n_entries += count
        n_near += count > 0
    cdef bint dense = n_entries >= 9 and 4 * <Py_ssize_t>n_entries > <Py_ssize_t>gate.near * gate.far
    dense = dense and n_entries > max(gate.near, gate.far)
    if core.data == NULL:
        apply_gate(gate, dense, carry.data, out)
        return
    for i in range(gate.far):
        n_far += count_nonzero(gate.data + i * gate.far_step, gate.near, gate.near_step, &last) > 0
    if carry.data != NULL and (dense or n_near < n_far):
        for i in range(gate.near):
            if dense or count_nonzero(gate.data + i * gate.near_step, gate.far, gate.far_step,
                                      &last):
                apply_core(core, 1, carry.data + i * block, out.width, False,
                           work + i * out.rows * out.width, out.width)
        apply_gate(gate, dense, work, out)
        return
    for i in range(gate.far):
        target = out.data + i * out.rows * out.step
        count = count_nonzero(gate.data + i * gate.far_step, gate.near, gate.near_step, &last)
        if count == 1:
            apply_core(core, gate.data[last * gate.near_step + i * gate.far_step],
                       carry.data + last * block, out.width, out.accumulate, target, out.step)
        elif count > 1:
            mix_blocks(gate, i, carry.data, carry.core_bond, out.width, False, work, out.width)
            apply_core(core, 1, work, out.width, out.accumulate, target, out.step)
        elif not out.accumulate:
            clear(out.rows, out.width, target, out.step)


cdef int write_identity(Carry* carry, Arena* scratch) noexcept nogil:
    cdef Py_ssize_t n = carry.core_bond, i
    carry.data = take(scratch, n * n)
    if carry.data == NULL:
        return -1
    clear(n, n, carry.data, n)
    for i in range(n):
        carry.data[i * n + i] = 1
    return 0


cdef int push(Carry* carry, const Core* core, const Gate* gate, bint rightwards,
              Arena* scratch) noexcept nogil:
    cdef Passage by = passage(gate.data, gate.left, gate.states, gate.right, rightwards)
    cdef Passage through = Passage(NULL, carry.core_bond, carry.core_bond, 0, 0, 0)
    cdef Py_ssize_t block = <Py_ssize_t>carry.core_bond * carry.width, state, i
    cdef Slab out
    if gate.reads:
        through = passage(core.data, core.left, core.states, core.right, rightwards)
    elif carry.data == NULL and write_identity(carry, scratch):
        return -1
    out.rows, out.width, out.accumulate = through.far, carry.width, False
    out.step = <Py_ssize_t>carry.width * (gate.states if gate.writes else 1)
    if <double>by.far * out.rows * out.step > INT_MAX:
        return -1
    cdef double* pushed = take(scratch, out.step * by.far * out.rows)
    cdef Mark mark = scratch.top
    cdef double* work = take(scratch, max(block, <Py_ssize_t>by.near * out.rows * out.width))
    if pushed == NULL or work == NULL:
        return -1
    out.data = pushed
    for state in range(gate.states):
        if gate.data == NULL:
            for i in range(by.near):
                apply_core(&through, 1, carry.data + i * block, out.width, False,
                           out.data + i * out.rows * out.step, out.step)
        else:
            push_state(carry, &through, &by, &out, work)
            by.data += by.state_step
        through.data += through.state_step
        if gate.writes:
            out.data += out.width
        else:
            out.accumulate = True
    release(scratch, mark)
    carry[0] = Carry(pushed, by.far, out.rows, out.step)
    return 0


cdef struct Site:
    # A position of the window. Sites are listed towards the centre's final place.
    const Core* core
    const Gate* gate
    Carry beyond      # at a written site: the root of the Gram matrix of the later written modes
    bint dense        # that root is the contraction itself, and exp(log_scale) its scale
    double log_scale


cdef struct Sweep:
    Site* sites
    int n_sites
    bint rightwards
    int first          # the first and last written sites
    int last
    Core* result       # where the next core goes
    int bond           # the newest bond of the result
    double log_scale
    double lost        # the share of the squared norm dropped so far
    Truncation* truncation
    Arena* keep
    Arena* scratch


cdef inline int cross_site(Sweep* sweep, Carry* carry, int position, bint forwards,
                           double* log_scale) noexcept nogil:
    cdef Site* site = sweep.sites + position
    if push(carry, site.core, site.gate, forwards == sweep.rightwards, sweep.scratch):
        return -1
    log_scale[0] += keep_in_range(carry.data, height(carry) * carry.width)
    return 0


cdef int compress(Carry* carry, double* target, Arena* scratch) noexcept nogil:
    """Replace a wide carry by one in `target` with the same Gram matrix, and at most square."""
    cdef Split parts
    if split(carry.width, height(carry), carry.data, 1, carry.width, 0, INT_MAX, &parts, scratch):
        return -1
    copy_scaled(height(carry), parts.rank, 1, parts.weights, 1, parts.weights_step, False, target,
                parts.rank)
    carry.data, carry.width = target, parts.rank
    return 0


cdef Py_ssize_t height_after(const Sweep* sweep, const Carry* carry, int start,
                             int stop) noexcept nogil:
    """The height of a carry once it has come back through sites start, start - 1, ... stop + 1."""
    cdef const Site* site
    cdef Py_ssize_t core_bond = carry.core_bond
    cdef int position
    for position in range(start, stop, -1):
        site = sweep.sites + position
        if site.gate.reads:
            core_bond = site.core.left if sweep.rightwards else site.core.right
    site = sweep.sites + stop + 1
    return core_bond * (site.gate.left if sweep.rightwards else site.gate.right)


cdef int find_roots(Sweep* sweep, Carry carry) noexcept nogil:
    """Fill `beyond` at each written site but the last."""
    cdef int position = sweep.n_sites - 1, written = sweep.last, stop
    cdef Py_ssize_t rows, width
    cdef double log_scale = 0
    cdef double* target
    cdef bint dense = True
    cdef Mark mark
    while written > sweep.first:
        stop = written - 1
        while not sweep.sites[stop].gate.writes:
            stop -= 1
        rows = height_after(sweep, &carry, position, stop)
        width = <Py_ssize_t>carry.width * sweep.sites[written].gate.states
        target = NULL
        # The final root is used once, so compressing it pays only if it is very wide.
        if width > (4 * rows if stop == sweep.first else rows):
            target = take(sweep.scratch, rows * rows)
            if target == NULL:
                return -1
        mark = sweep.scratch.top
        while position > stop:
            if cross_site(sweep, &carry, position, False, &log_scale):
                return -1
            position -= 1
        if target != NULL:
            if compress(&carry, target, sweep.scratch):
                return -1
            release(sweep.scratch, mark)
            dense = False
        sweep.sites[stop].beyond = carry
        sweep.sites[stop].dense, sweep.sites[stop].log_scale = dense, log_scale
        written = stop
    return 0


cdef int emit(Sweep* sweep, int states, int far, double weight, const double* data,
              Py_ssize_t near_step, Py_ssize_t state_step, Py_ssize_t far_step) noexcept nogil:
    """Append the core whose entry (near, state, far) is read from `data`."""
    cdef Core* core = sweep.result
    cdef Py_ssize_t state
    core.left, core.states, core.right = sweep.bond, states, far
    if not sweep.rightwards:
        core.left, core.right, near_step, far_step = far, sweep.bond, far_step, near_step
    core.data = take(sweep.keep, <Py_ssize_t>core.left * states * core.right)
    if core.data == NULL:
        return -1
    for state in range(states):
        copy_scaled(core.left, core.right, weight, data + state * state_step, near_step, far_step,
                    False, core.data + state * core.right, <Py_ssize_t>states * core.right)
    sweep.result += 1 if sweep.rightwards else -1
    sweep.bond = far
    return 0


cdef int emit_centre(Sweep* sweep, int states, int far, double* data, Py_ssize_t near_step,
                     Py_ssize_t state_step, Py_ssize_t far_step) noexcept nogil:
    cdef Py_ssize_t size = <Py_ssize_t>sweep.bond * states * far
    sweep.log_scale += keep_in_range(data, size)
    cdef double norm = sqrt(sum_of_squares(data, size))
    if norm == 0:
        sweep.log_scale, data[0], norm = -INFINITY, 1, 1
    sweep.log_scale += log(norm)
    return emit(sweep, states, far, 1 / norm, data, near_step, state_step, far_step)


cdef int cut_bond(Sweep* sweep, int states, int width, const double* matrix, bint state_first,
                  Split* parts) noexcept nogil:
    """Split `matrix`, whose rows are (state, bond) or (bond, state), and emit its basis."""
    cdef Truncation* truncation = sweep.truncation
    if split(sweep.bond * states, width, matrix, width, 1, truncation.tol, truncation.max_rank,
             parts, sweep.scratch):
        return -1
    sweep.lost += (1 - sweep.lost) * parts.lost
    truncation.rank = max(truncation.rank, parts.rank)
    return emit(sweep, states, parts.rank, 1, parts.basis, 1 if state_first else states,
                sweep.bond if state_first else 1, parts.basis_step)


cdef int split_dense(Sweep* sweep, int start, double* tensor, int width) noexcept nogil:
    """Emit the cores of the sites from `start` on, given their contraction: bond x width."""
    cdef Split parts
    cdef int position, states
    for position in range(start, sweep.last):
        if sweep.sites[position].gate.writes:
            states = sweep.sites[position].gate.states
            width //= states
            if cut_bond(sweep, states, width, tensor, False, &parts):
                return -1
            copy_scaled(parts.rank, width, 1, parts.weights, parts.weights_step, 1, False, tensor,
                        width)
    states = sweep.sites[sweep.last].gate.states
    return emit_centre(sweep, states, width // states, tensor, width, width // states, 1)


cdef int project(Sweep* sweep, Carry carry) noexcept nogil:
    """Emit every core, weighting each bond by its root."""
    cdef Py_ssize_t room = 0
    cdef int position, width
    cdef Site* site
    cdef Split parts
    cdef double* matrix
    for position in range(sweep.first, sweep.last):
        site = sweep.sites + position
        if site.gate.writes:
            room = max(room, height(&site.beyond) * site.beyond.width)
    cdef double* projected = take(sweep.scratch, room)
    cdef Mark mark = sweep.scratch.top
    if projected == NULL:
        return -1
    for position in range(sweep.n_sites):
        site = sweep.sites + position
        if cross_site(sweep, &carry, position, True, &sweep.log_scale):
            return -1
        if not site.gate.writes or position == sweep.last:
            continue
        width = site.beyond.width
        matrix = take(sweep.scratch, <Py_ssize_t>carry.width * width)
        if matrix == NULL:
            return -1
        multiply(carry.width, width, height(&carry), 1, carry.data, 1, carry.width,
                 site.beyond.data, width, False, matrix, width)
        if site.dense:
            sweep.log_scale += site.log_scale + keep_in_range(matrix, carry.width * width)
        else:
            keep_in_range(matrix, carry.width * width)
        if cut_bond(sweep, site.gate.states, width, matrix, True, &parts):
            return -1
        if site.dense:
            copy_scaled(parts.rank, width, 1, parts.weights, parts.weights_step, 1, False, matrix,
                        width)
            return split_dense(sweep, position + 1, matrix, width)
        gemm(False, True, height(&carry), parts.rank, carry.width, carry.data, carry.width,
             parts.basis, parts.basis_step, False, projected, parts.rank)
        carry.data, carry.width = projected, parts.rank
        release(sweep.scratch, mark)
    return emit_centre(sweep, sweep.sites[sweep.last].gate.states, carry.core_bond, carry.data, 1,
                       sweep.bond, carry.width)


cdef int round_sites(Sweep* sweep, int far_bond) noexcept nogil:
    cdef Carry carry = Carry(NULL, 1, far_bond, far_bond)
    cdef int position, start = sweep.n_sites - 1
    if sweep.first < sweep.last:
        if find_roots(sweep, carry):
            return -1
        if not sweep.sites[sweep.first].dense:
            return project(sweep, Carry(NULL, 1, sweep.bond, sweep.bond))
        start, carry = sweep.first, sweep.sites[sweep.first].beyond
        sweep.log_scale = sweep.sites[sweep.first].log_scale
    for position in range(start, -1, -1):
        if cross_site(sweep, &carry, position, False, &sweep.log_scale):
            return -1
    if sweep.last >= 0:
        return split_dense(sweep, sweep.first, carry.data, carry.width)
    sweep.truncation.sign = (carry.data[0] > 0) - (carry.data[0] < 0)
    sweep.log_scale += log(abs(carry.data[0]))
    return 0


cdef int multiply_and_round(const Core* cores, const Gate* gates, int n_gates, bint centre_last,
                            Truncation* truncation, Core* result, Arena* keep,
                            Arena* scratch) noexcept nogil:
    cdef Mark mark = scratch.top
    cdef Sweep sweep
    cdef int n_read = 0, n_written = 0, i, position
    truncation.dropped, truncation.log_scale, truncation.rank, truncation.sign = 0, 0, 1, 1
    if n_gates == 0:
        return 0
    sweep.sites = <Site*>take_bytes(scratch, n_gates * sizeof(Site))
    if sweep.sites == NULL:
        return -1
    sweep.first, sweep.last = n_gates, -1
    for i in range(n_gates):
        position = i if centre_last else n_gates - 1 - i
        sweep.sites[position].gate, sweep.sites[position].core = gates + i, cores + n_read
        n_read += gates[i].reads != 0
        if gates[i].writes:
            n_written += 1
            sweep.first, sweep.last = min(sweep.first, position), max(sweep.last, position)
    cdef int left = cores[0].left if n_read else 1, right = cores[n_read - 1].right if n_read else 1
    sweep.n_sites, sweep.rightwards, sweep.log_scale, sweep.lost = n_gates, centre_last != 0, 0, 0
    sweep.truncation, sweep.keep, sweep.scratch = truncation, keep, scratch
    sweep.result = result if centre_last else result + n_written - 1
    sweep.bond = left if centre_last else right
    cdef int status = round_sites(&sweep, right if centre_last else left)
    truncation.dropped, truncation.log_scale = sqrt(sweep.lost), sweep.log_scale
    release(scratch, mark)
    return status


cdef int shift_centre(const Core* pair, bint rightwards, Core* result, Arena* keep,
                      Arena* scratch) noexcept nogil:
    cdef Core first = pair[0], second = pair[1]
    cdef int rows = first.left * first.states, columns = second.states * second.right
    cdef int bond = first.right, status
    cdef Mark mark = scratch.top
    cdef Split parts
    if rightwards:
        status = split(rows, bond, first.data, bond, 1, 0, bond, &parts, scratch)
    else:
        status = split(columns, bond, second.data, 1, columns, 0, bond, &parts, scratch)
    if status:
        return -1
    cdef int rank = parts.rank
    cdef double* left = take(keep, <Py_ssize_t>rows * rank)
    cdef double* right = take(keep, <Py_ssize_t>rank * columns)
    if left == NULL or right == NULL:
        status = -1
    elif rightwards:
        copy_scaled(rows, rank, 1, parts.basis, 1, parts.basis_step, False, left, rank)
        gemm(False, False, rank, columns, bond, parts.weights, parts.weights_step, second.data,
             columns, False, right, columns)
    else:
        copy_scaled(rank, columns, 1, parts.basis, parts.basis_step, 1, False, right, columns)
        gemm(False, True, rows, rank, bond, first.data, bond, parts.weights, parts.weights_step,
             False, left, rank)
    result[0] = Core(left, first.left, first.states, rank)
    result[1] = Core(right, rank, second.states, second.right)
    release(scratch, mark)
    return status
