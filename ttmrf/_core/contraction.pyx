"""out = the sum, over the axes that it lacks, of a times b: the one kernel of dense elimination.

All tables order their axes alike, so none is ever transposed. A large contraction splits its axes
three ways. *Lanes* are the innermost axes of one table, and run in vector registers. A *block* adds
the axes that give most reuse within the cache; a table whose lanes are not contiguous is copied a
block at a time. The remaining axes count the blocks, which threads share.
"""

from libc.math cimport INFINITY
from libc.string cimport memcpy

from ttmrf._core.lanes cimport soft_min
from ttmrf._core.simd cimport load, quad, splat, store, vectorised

cdef extern from "pthread.h" nogil:
    ctypedef struct pthread_t:
        pass
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_join(pthread_t, void**)

cdef enum:
    ENOUGH_LANES = 32
    MAX_LANES = 512
    MAX_ROWS = 256
    THREAD_WORK = 1 << 19  # terms that repay starting a thread
    POLL_WORK = 1 << 18

cdef enum Access:
    DIRECT  # the lanes are contiguous in the table
    SCALAR  # the table lacks every lane
    COPIED


cdef struct Tiling:
    Semiring semiring
    double* table[3]
    Access access[3]
    bint contiguous[3]
    bint lanes_collide  # some lane is summed over
    int n_lanes, n_rows, n_terms, n_outer
    int n_copied[3]
    int64_t n_blocks, blocks_per_output
    int64_t lane[3][MAX_LANES]
    int64_t row[3][MAX_ROWS]     # offsets of a block's output rows, in each table or its copy
    int64_t term[3][MAX_ROWS]    # and of the terms that add up to a row
    int64_t copied[3][MAX_ROWS]  # where each row of a copy lies in its table
    Axis outer[MAX_AXES]


cdef struct Share:
    const Tiling* tiling
    double* out
    double* scratch
    int64_t first, last
    void* budget
    bint finished


cdef void nest_loops(Loops* loops, Scope first, Scope second, Scope third,
                     const int32_t* n_states) noexcept nogil:
    """Lay out the union of three scopes, merging neighbours that lie in the same tables."""
    cdef int i = first.n_axes, j = second.n_axes, k = third.n_axes, n = 0, holders, previous = 0
    cdef int32_t x, y, z, axis
    cdef int64_t size, size0 = 1, size1 = 1, size2 = 1, work = 1
    while i or j or k:
        x = first.axes[i - 1] if i else -1
        y = second.axes[j - 1] if j else -1
        z = third.axes[k - 1] if k else -1
        axis = max(x, y, z)
        size = n_states[axis]
        holders = (x == axis) + 2 * (y == axis) + 4 * (z == axis)
        if holders != previous:
            loops.axes[n].size = 1
            loops.axes[n].stride[0] = size0 if x == axis else 0
            loops.axes[n].stride[1] = size1 if y == axis else 0
            loops.axes[n].stride[2] = size2 if z == axis else 0
            n += 1
            previous = holders
        loops.axes[n - 1].size *= size
        work *= size
        size0 *= size if x == axis else 1
        size1 *= size if y == axis else 1
        size2 *= size if z == axis else 1
        i -= x == axis
        j -= y == axis
        k -= z == axis
    loops.n_axes, loops.work = n, work
    loops.size[0], loops.size[1], loops.size[2] = size0, size1, size2


cdef void swap_tables(Loops* loops, int first, int second) noexcept nogil:
    cdef int i
    cdef int64_t* stride
    loops.size[first], loops.size[second] = loops.size[second], loops.size[first]
    for i in range(loops.n_axes):
        stride = loops.axes[i].stride
        stride[first], stride[second] = stride[second], stride[first]


cdef bint contract(Semiring semiring, const Loops* loops, double* out, const double* a,
                   const double* b, double* scratch, Budget budget) noexcept nogil:
    """Fill ``out``; return False if the budget ran out. ``scratch`` has SCRATCH per thread."""
    cdef Tiling tiling
    if loops.work > SMALL_WORK and plan_tiling(&tiling, loops, a, b):
        tiling.semiring = semiring
        return share_blocks(&tiling, loops, out, scratch, budget)
    clear(semiring, out, loops.size[0])
    if semiring == SUM_PRODUCT:
        return contract_plainly(SUM_PRODUCT, loops, out, a, b, budget)
    if semiring == MIN_SUM:
        return contract_plainly(MIN_SUM, loops, out, a, b, budget)
    return contract_plainly(SOFT_MIN, loops, out, a, b, budget)


cdef inline void clear(Semiring semiring, double* out, int64_t size) noexcept nogil:
    cdef int64_t i
    cdef double nothing = 0.0 if semiring == SUM_PRODUCT else INFINITY
    for i in range(size):
        out[i] = nothing


cdef inline double plus(Semiring semiring, double x, double y) noexcept nogil:
    if semiring == SUM_PRODUCT:
        return x + y
    if semiring == MIN_SUM:
        return x if x < y else y
    return y if x == INFINITY else soft_min(x, y)


cdef inline double times(Semiring semiring, double x, double y) noexcept nogil:
    return x * y if semiring == SUM_PRODUCT else x + y


cdef inline void advance(const Axis* axes, int n_axes, int64_t* counter,
                         int64_t* offset) noexcept nogil:
    cdef int i, j
    for i in range(n_axes):
        counter[i] += 1
        if counter[i] < axes[i].size:
            for j in range(3):
                offset[j] += axes[i].stride[j]
            return
        counter[i] = 0
        for j in range(3):
            offset[j] -= (axes[i].size - 1) * axes[i].stride[j]


cdef inline bint contract_plainly(Semiring semiring, const Loops* loops, double* out,
                                  const double* a, const double* b, Budget budget) noexcept nogil:
    """Run the two longest axes as plain loops, inside a counter over the others."""
    cdef Axis others[MAX_AXES]
    cdef int64_t counter[MAX_AXES]
    cdef int64_t offset[3]
    cdef Axis inner, middle, axis
    cdef int n_others = 0, k
    cdef int64_t i, j, done = 0, next_poll = POLL_WORK
    cdef double total
    cdef double* z
    cdef const double* x
    cdef const double* y
    inner.size = 1
    for k in range(3):
        inner.stride[k] = offset[k] = 0
    middle = inner
    for k in range(loops.n_axes):
        axis = loops.axes[k]
        if axis.size > inner.size:
            axis, inner = inner, axis
        if axis.size > middle.size:
            axis, middle = middle, axis
        if axis.size > 1:
            others[n_others], counter[n_others] = axis, 0
            n_others += 1
    while done < loops.work:
        for j in range(middle.size):
            z = out + offset[0] + j * middle.stride[0]
            x = a + offset[1] + j * middle.stride[1]
            y = b + offset[2] + j * middle.stride[2]
            if inner.stride[0] == 0:
                total = z[0]
                for i in range(inner.size):
                    total = plus(semiring, total,
                                 times(semiring, x[i * inner.stride[1]], y[i * inner.stride[2]]))
                z[0] = total
            else:
                for i in range(inner.size):
                    z[i * inner.stride[0]] = plus(
                        semiring, z[i * inner.stride[0]],
                        times(semiring, x[i * inner.stride[1]], y[i * inner.stride[2]]))
        advance(others, n_others, counter, offset)
        done += inner.size * middle.size
        if done > next_poll:
            next_poll = done + POLL_WORK
            if budget.spent():
                return False
    return True


cdef int split_into_primes(const Loops* loops, Axis* axes) noexcept nogil:
    cdef int n = 0, i, j
    cdef int64_t factor
    cdef Axis rest
    for i in range(loops.n_axes):
        rest, factor = loops.axes[i], 2
        while rest.size > 1:
            if rest.size & 1:
                factor |= 1
                while rest.size % factor:
                    factor = factor + 2 if factor < MAX_LANES else rest.size
            axes[n] = rest
            axes[n].size = factor
            n += 1
            rest.size = rest.size >> 1 if factor == 2 else rest.size // factor
            for j in range(3):
                rest.stride[j] *= factor
    return n


cdef double choose_lanes(const Loops* loops, const Axis* axes, int n_axes, int driver,
                         char* place, bint* contiguous, int64_t* held) noexcept nogil:
    """Mark the innermost axes of table ``driver`` as lanes; return the copying that this costs."""
    cdef int i, j
    cdef int64_t n_lanes = 1
    cdef bint full = False
    cdef double cost
    for j in range(3):
        contiguous[j], held[j] = True, 1
    for i in range(n_axes):
        place[i] = c'o'
        if axes[i].stride[driver] and not full:
            full = n_lanes >= ENOUGH_LANES or n_lanes * axes[i].size > MAX_LANES
            if not full:
                place[i] = c'l'
                for j in range(3):
                    contiguous[j] &= axes[i].stride[j] == n_lanes
                    held[j] *= axes[i].size if axes[i].stride[j] else 1
                n_lanes *= axes[i].size
    if n_lanes < 8:
        return INFINITY
    cost = loops.work * 4.0 / n_lanes
    for j in range(3):
        if not contiguous[j] and (held[j] > 1 or j == 0):
            cost += (2.0 if j == 0 else 1.0) * loops.size[j] * n_lanes / held[j]
    return cost


cdef void choose_block(Tiling* tiling, const Axis* axes, int n_axes,
                       char* place) noexcept nogil:
    """Mark as rows or terms the axes that save most traffic, while every table's block fits."""
    cdef double traffic[3]
    cdef int64_t rows[3]
    cdef int64_t room[3]
    cdef int64_t n_terms = 1
    cdef int i, j, best
    cdef double gain, best_gain
    for j in range(3):
        rows[j] = 1
        room[j] = min(MAX_ROWS, BLOCK // tiling.n_lanes)
        traffic[j] = (2.0 if tiling.access[j] == COPIED else 1.0) * (1.0 if j else 3.0)
        if tiling.access[j] == SCALAR:
            room[j], traffic[j] = BLOCK, 1.0 / tiling.n_lanes
    while True:
        best, best_gain = -1, -1.0
        for i in range(n_axes):
            if place[i] != c'o' or (not axes[i].stride[0] and n_terms * axes[i].size > MAX_ROWS):
                continue
            gain = 0.0
            for j in range(3):
                if not axes[i].stride[j]:
                    gain += traffic[j]
                elif rows[j] * axes[i].size > room[j]:
                    gain = -INFINITY
            if gain > best_gain:
                best, best_gain = i, gain
        if best < 0:
            break
        place[best] = c'r' if axes[best].stride[0] else c't'
        n_terms *= 1 if axes[best].stride[0] else axes[best].size
        for j in range(3):
            if axes[best].stride[j]:
                rows[j] *= axes[best].size
            else:
                traffic[j] /= axes[best].size
    for j in range(1, 3):
        # Rows a power of two apart evict one another, so those read many times are copied too.
        if tiling.access[j] == DIRECT and rows[j] > 8 and rows[0] * n_terms >= 8 * rows[j]:
            tiling.access[j] = COPIED


cdef inline int extend(int64_t* offsets, int n, int64_t size, int64_t stride) noexcept nogil:
    cdef int i, state
    for state in range(1, size):
        for i in range(n):
            offsets[state * n + i] = offsets[i] + state * stride
    return n * size


cdef void list_offsets(Tiling* tiling, int j, const Axis* axes, int n_axes,
                       const char* place) noexcept nogil:
    cdef int i, n_lanes = 1, n_rows = 1, n_terms = 1, n_copied = 1
    cdef int64_t stride
    tiling.lane[j][0] = tiling.row[j][0] = tiling.term[j][0] = tiling.copied[j][0] = 0
    for i in range(n_axes):
        stride = axes[i].stride[j]
        if place[i] == c'l' and tiling.access[j] == COPIED:
            n_lanes = extend(tiling.lane[j], n_lanes, axes[i].size, stride)
        elif place[i] == c'r' or place[i] == c't':
            if stride and tiling.access[j] == COPIED:
                stride = n_copied * tiling.n_lanes
                n_copied = extend(tiling.copied[j], n_copied, axes[i].size, axes[i].stride[j])
            if place[i] == c'r':
                n_rows = extend(tiling.row[j], n_rows, axes[i].size, stride)
            else:
                n_terms = extend(tiling.term[j], n_terms, axes[i].size, stride)
    tiling.n_rows, tiling.n_terms, tiling.n_copied[j] = n_rows, n_terms, n_copied


cdef bint plan_tiling(Tiling* tiling, const Loops* loops, const double* a,
                      const double* b) noexcept nogil:
    """Return False if no table's inner axes make useful lanes."""
    cdef Axis axes[MAX_AXES]
    cdef char place[MAX_AXES]  # lane, row, term or outer, by initial
    cdef int64_t held[3]
    cdef int n_axes = split_into_primes(loops, axes), driver = -1, i, j
    cdef double cost, least = INFINITY
    for j in range(3):
        cost = choose_lanes(loops, axes, n_axes, j, place, tiling.contiguous, held)
        if cost < least:
            driver, least = j, cost
    if driver < 0:
        return False
    choose_lanes(loops, axes, n_axes, driver, place, tiling.contiguous, held)
    if held[1] == 1:  # only b may be scalar
        a, b, held[1], held[2] = b, a, held[2], held[1]
        tiling.contiguous[1], tiling.contiguous[2] = tiling.contiguous[2], tiling.contiguous[1]
        for i in range(n_axes):
            axes[i].stride[1], axes[i].stride[2] = axes[i].stride[2], axes[i].stride[1]
    tiling.table[1], tiling.table[2] = <double*>a, <double*>b
    tiling.n_lanes = max(held[0], held[1], held[2])
    tiling.lanes_collide = held[0] < tiling.n_lanes
    for j in range(3):
        tiling.access[j] = DIRECT if tiling.contiguous[j] else COPIED
    if held[2] == 1:
        tiling.access[2] = SCALAR
    choose_block(tiling, axes, n_axes, place)
    for j in range(3):
        list_offsets(tiling, j, axes, n_axes, place)
    # Summed axes count fastest, so that each block of the output is finished in one visit.
    tiling.n_outer, tiling.n_blocks = 0, 1
    for j in range(2):
        tiling.blocks_per_output = tiling.n_blocks
        for i in range(n_axes):
            if place[i] == c'o' and (axes[i].stride[0] != 0) == j:
                tiling.outer[tiling.n_outer] = axes[i]
                tiling.n_outer += 1
                tiling.n_blocks *= axes[i].size
    return True


cdef inline void multiply_row(const Tiling* tiling, double* out, const double* a, const double* b,
                              bint scalar, bint fresh) noexcept nogil:
    cdef int t = 0, u, k, n_lanes = tiling.n_lanes, n_terms = tiling.n_terms
    cdef const int64_t* a_term = tiling.term[1]
    cdef const int64_t* b_term = tiling.term[2]
    cdef const double* x
    cdef const double* y
    cdef quad s0, s1, s2, s3, factor, last = splat(0.0)
    if not fresh:
        last = load(out + n_lanes - 4)
    while t + 16 <= n_lanes:
        s0 = s1 = s2 = s3 = splat(0.0)
        if not fresh:
            s0, s1, s2, s3 = load(out + t), load(out + t + 4), load(out + t + 8), load(out + t + 12)
        for k in range(n_terms):
            x, y = a + a_term[k] + t, b + b_term[k] + (0 if scalar else t)
            if scalar:
                factor = splat(y[0])
                s0, s1 = s0 + load(x) * factor, s1 + load(x + 4) * factor
                s2, s3 = s2 + load(x + 8) * factor, s3 + load(x + 12) * factor
            else:
                s0, s1 = s0 + load(x) * load(y), s1 + load(x + 4) * load(y + 4)
                s2, s3 = s2 + load(x + 8) * load(y + 8), s3 + load(x + 12) * load(y + 12)
        store(out + t, s0)
        store(out + t + 4, s1)
        store(out + t + 8, s2)
        store(out + t + 12, s3)
        t += 16
    while t < n_lanes:
        # The last quad may overlap the one before, whose lanes it then finds a second time.
        u = min(t + 4, n_lanes - 4)
        t = min(t, n_lanes - 4)
        s0, s1 = splat(0.0), splat(0.0)
        if not fresh:
            s0, s1 = load(out + t), load(out + u)
            if t == n_lanes - 4:
                s0 = last
            if u == n_lanes - 4:
                s1 = last
        for k in range(n_terms):
            x, y = a + a_term[k], b + b_term[k]
            if scalar:
                s0, s1 = s0 + load(x + t) * splat(y[0]), s1 + load(x + u) * splat(y[0])
            else:
                s0, s1 = s0 + load(x + t) * load(y + t), s1 + load(x + u) * load(y + u)
        store(out + t, s0)
        store(out + u, s1)
        t = u + 4


cdef inline void add_row(const Tiling* tiling, double* out, const double* a, const double* b,
                         bint scalar, bint fresh) noexcept nogil:
    cdef int t, k, n_lanes = tiling.n_lanes
    cdef const double* x
    cdef const double* y
    cdef double shared, energy
    for k in range(tiling.n_terms):
        x, y = a + tiling.term[1][k], b + tiling.term[2][k]
        shared = y[0]
        if fresh and k == 0:
            for t in range(n_lanes):
                out[t] = x[t] + (shared if scalar else y[t])
        elif tiling.semiring == MIN_SUM:
            for t in range(n_lanes):
                energy = x[t] + (shared if scalar else y[t])
                out[t] = out[t] if out[t] < energy else energy
        else:
            for t in range(n_lanes):
                out[t] = soft_min(out[t], x[t] + (shared if scalar else y[t]))


cdef vectorised run_block(const Tiling* tiling, double* out, const double* a, const double* b,
                          bint fresh) noexcept nogil:
    cdef int r
    cdef double* z
    cdef const double* x
    cdef const double* y
    for r in range(tiling.n_rows):
        z, x, y = out + tiling.row[0][r], a + tiling.row[1][r], b + tiling.row[2][r]
        if tiling.semiring != SUM_PRODUCT:
            if tiling.access[2] == SCALAR:
                add_row(tiling, z, x, y, True, fresh)
            else:
                add_row(tiling, z, x, y, False, fresh)
        elif tiling.access[2] == SCALAR:
            multiply_row(tiling, z, x, y, True, fresh)
        else:
            multiply_row(tiling, z, x, y, False, fresh)


cdef void copy_in(const Tiling* tiling, int j, double* copy, const double* table) noexcept nogil:
    cdef int r, t, n_lanes = tiling.n_lanes
    cdef const int64_t* lane = tiling.lane[j]
    cdef const double* source
    for r in range(tiling.n_copied[j]):
        source = table + tiling.copied[j][r]
        if tiling.contiguous[j]:
            memcpy(copy, source, n_lanes * sizeof(double))
        else:
            for t in range(n_lanes):
                copy[t] = source[lane[t]]
        copy += n_lanes


cdef void copy_out(const Tiling* tiling, const double* copy, double* table) noexcept nogil:
    cdef int r, t, n_lanes = tiling.n_lanes
    cdef const int64_t* lane = tiling.lane[0]
    cdef Semiring semiring = tiling.semiring
    cdef double* target
    for r in range(tiling.n_copied[0]):
        target = table + tiling.copied[0][r]
        if tiling.lanes_collide:
            for t in range(n_lanes):
                target[lane[t]] = plus(semiring, target[lane[t]], copy[t])
        else:
            for t in range(n_lanes):
                target[lane[t]] = copy[t]
        copy += n_lanes


cdef void* run_share(void* argument) noexcept nogil:
    cdef Share* share = <Share*>argument
    cdef const Tiling* tiling = share.tiling
    cdef int64_t counter[MAX_AXES]
    cdef int64_t offset[3]
    cdef int64_t copied_from[3]
    cdef double* block[3]
    cdef int64_t index, rest = share.first, unpolled = 0
    cdef int i, j
    cdef bint fresh = True
    for j in range(3):
        offset[j], copied_from[j], block[j] = 0, -1, share.scratch + j * BLOCK
    for i in range(tiling.n_outer):
        counter[i], rest = rest % tiling.outer[i].size, rest // tiling.outer[i].size
        for j in range(3):
            offset[j] += counter[i] * tiling.outer[i].stride[j]
    for index in range(share.first, share.last):
        for j in range(3):
            if tiling.access[j] != COPIED:
                block[j] = (tiling.table[j] if j else share.out) + offset[j]
            elif j and copied_from[j] != offset[j]:
                copied_from[j] = offset[j]
                copy_in(tiling, j, block[j], tiling.table[j] + offset[j])
        run_block(tiling, block[0], block[1], block[2], fresh)
        fresh = (index + 1) % tiling.blocks_per_output == 0 or index + 1 == share.last
        if fresh and tiling.access[0] == COPIED:
            copy_out(tiling, block[0], share.out + offset[0])
        advance(tiling.outer, tiling.n_outer, counter, offset)
        unpolled += tiling.n_lanes * tiling.n_rows * tiling.n_terms
        if unpolled > POLL_WORK:
            unpolled = 0
            if (<Budget>share.budget).spent():
                return NULL
    share.finished = True
    return NULL


cdef bint share_blocks(const Tiling* tiling, const Loops* loops, double* out, double* scratch,
                       Budget budget) noexcept nogil:
    """Give each thread a part of the output or, if that is small, a copy of it to add up."""
    cdef Share shares[MAX_THREADS]
    cdef pthread_t threads[MAX_THREADS]
    cdef bint started[MAX_THREADS]
    cdef bint private = loops.size[0] <= BLOCK, finished = True
    cdef int64_t i, unit = 1 if private else tiling.blocks_per_output
    cdef int64_t n_units = tiling.n_blocks // unit
    cdef int t, n = max(1, min(budget.threads, MAX_THREADS, n_units, loops.work // THREAD_WORK))
    for t in range(n):
        shares[t] = Share(tiling, out, scratch + t * SCRATCH, n_units * t // n * unit,
                          n_units * (t + 1) // n * unit, <void*>budget, False)
        if private and t:
            shares[t].out = shares[t].scratch + 3 * BLOCK
        if private and n > 1 or t == 0 and tiling.lanes_collide:
            clear(tiling.semiring, shares[t].out, loops.size[0])
        started[t] = t > 0 and pthread_create(&threads[t], NULL, run_share, &shares[t]) == 0
    for t in range(n):
        if started[t]:
            pthread_join(threads[t], NULL)
        else:
            run_share(&shares[t])
        finished &= shares[t].finished
        if private and t:
            for i in range(loops.size[0]):
                out[i] = plus(tiling.semiring, out[i], shares[t].out[i])
    return finished
