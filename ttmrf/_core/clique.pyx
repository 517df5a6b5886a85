"""The sum and the marginals of one step, from the messages on either side of it."""

from libc.math cimport exp

from ttmrf._core.arena cimport Mark, release, take_bytes
from ttmrf._core.overlap cimport meet, push, rescale


cdef inline int push_at(Clique* c, const Carry* carry, int slot, int state, bint rightwards,
                        Carry* result) noexcept nogil:
    return push(carry, c.first_at[slot], &c.gates[slot], c.second_at[slot], state, rightwards,
                result, c.scratch)


cdef void normalise(double* values, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += values[i]
    for i in range(n):
        values[i] /= total


cdef int push_and_weigh(Clique* c, int slot, double* distribution) noexcept nogil:
    """Push the left carry through a slot state by state, noting what each state weighs."""
    cdef Carry* total = &c.lefts[slot + 1]
    cdef Carry part
    cdef Mark mark
    cdef int state
    cdef size_t i
    if push_at(c, &c.lefts[slot], slot, 0, True, total):
        return -1
    distribution[0] = meet(total, &c.rights[slot + 1])
    mark = c.scratch.top
    for state in range(1, c.gates[slot].states):
        if push_at(c, &c.lefts[slot], slot, state, True, &part):
            return -1
        distribution[state] = meet(&part, &c.rights[slot + 1])
        for i in range(<size_t>part.first * part.gate * part.second):
            total.data[i] += part.data[i]
        release(c.scratch, mark)
    normalise(distribution, c.gates[slot].states)
    return 0


cdef int contract(Clique* c, const GraphView* g, double* marginals, double* early,
                  bint keep_carries) noexcept nogil:
    cdef int slot, n = c.step.n_slots, first_open = n, last_open = -1
    c.first_at = <const Core**>take_bytes(c.scratch, 2 * n * sizeof(Core*))
    c.lefts = <Carry*>take_bytes(c.scratch, 2 * (n + 1) * sizeof(Carry))
    if c.first_at == NULL or c.lefts == NULL:
        return -1
    c.second_at, c.rights = c.first_at + n, c.lefts + n + 1
    c.first_at[0], c.second_at[0] = c.first, c.second
    for slot in range(n):
        if slot:
            c.first_at[slot] = c.first_at[slot - 1] + c.gates[slot - 1].reads
            c.second_at[slot] = c.second_at[slot - 1] + c.gates[slot - 1].writes
        if marginals != NULL and not (c.gates[slot].reads and c.gates[slot].writes):
            first_open, last_open = min(first_open, slot), slot
    if keep_carries or last_open < 0:
        first_open, last_open = (0 if keep_carries else n), n - 1

    c.lefts[0], c.rights[n] = c.left[0], c.right[0]
    for slot in range(n - 1, first_open, -1):
        if push_at(c, &c.rights[slot + 1], slot, -1, False, &c.rights[slot]):
            return -1
        rescale(&c.rights[slot])
    cdef int failed
    cdef Py_ssize_t at
    for slot in range(last_open + 1):
        at = g.state_start[c.step.slots[slot].variable]
        if marginals == NULL or (c.gates[slot].reads and c.gates[slot].writes):
            failed = push_at(c, &c.lefts[slot], slot, -1, True, &c.lefts[slot + 1])
        else:
            failed = push_and_weigh(c, slot, (early if c.step.slots[slot].after else marginals) + at)
        if failed:
            return -1
        rescale(&c.lefts[slot + 1])
    c.value = meet(&c.lefts[last_open + 1], &c.rights[last_open + 1])
    c.log_scale = c.lefts[last_open + 1].log_scale + c.rights[last_open + 1].log_scale
    return 0


cdef struct Axis:
    int slot
    Py_ssize_t stride


cdef int fill_entries(Clique* c, const Carry* carry, int slot, const Axis* axis, int n_axes,
                      double* table) noexcept nogil:
    """Branch on the states of each axis in turn; ``carry`` has come as far as ``slot``."""
    if n_axes == 0:
        table[0] = meet(carry, &c.rights[slot])
        return 0
    cdef Mark mark = c.scratch.top
    cdef Carry reached = carry[0], branch
    cdef int state
    cdef size_t i
    cdef double shrink
    while slot < axis.slot:
        if push_at(c, &reached, slot, -1, True, &reached):
            return -1
        slot += 1
        # Every branch takes the scale of their sum, so that they stay comparable.
        if c.lefts[slot].log_scale != c.lefts[slot - 1].log_scale:
            shrink = exp(c.lefts[slot - 1].log_scale - c.lefts[slot].log_scale)
            for i in range(<size_t>reached.first * reached.gate * reached.second):
                reached.data[i] *= shrink
    cdef Mark branching = c.scratch.top
    for state in range(c.gates[slot].states):
        if (push_at(c, &reached, slot, state, True, &branch)
                or fill_entries(c, &branch, slot + 1, axis + 1, n_axes - 1,
                                table + state * axis.stride)):
            return -1
        release(c.scratch, branching)
    release(c.scratch, mark)
    return 0


cdef int factor_marginal(Clique* c, const GraphView* g, Py_ssize_t factor,
                         double* table) noexcept nogil:
    cdef Axis axes[64]
    cdef int slot, n_axes = 0
    cdef Py_ssize_t i, stride
    for slot in range(c.step.n_slots):
        stride = 1
        for i in range(g.scope_start[factor + 1] - 1, g.scope_start[factor] - 1, -1):
            if g.scope[i] == c.step.slots[slot].variable:
                axes[n_axes] = Axis(slot, stride)
                n_axes += 1
            stride *= g.n_states[g.scope[i]]
    if fill_entries(c, &c.lefts[axes[0].slot], axes[0].slot, axes, n_axes, table):
        return -1
    normalise(table, g.entry_start[factor + 1] - g.entry_start[factor])
    return 0
