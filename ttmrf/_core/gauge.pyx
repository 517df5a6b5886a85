"""Rewrite a graph so that what is small in a message is also small in the whole model.

Convex belief propagation makes neighbouring factors agree on what each variable prefers, and each
variable's belief is then shared equally among its factors. Halfway through its factors a mode thus
carries the square root of its belief. A likely labelling is near the best in every factor, so no
message can find it negligible; giving every mode the square root at once would lose a rival phase
of a dense graph from both passes. The energy of every labelling stays the same whatever the
messages are, so they are computed roughly and fast.
"""

import numpy as np

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t

from ttmrf._core.budget cimport Budget
from ttmrf._core.graph cimport Graph, GraphView

cdef double FORBIDDEN = 1e300  # stands for +inf where differences are taken
cdef double MAX_MESSAGE = 1e4  # keeps the rewritten energies' rounding far below any tolerance
cdef double SETTLED = 0.4
cdef int MAX_SWEEPS = 40
cdef Py_ssize_t FACTORS_BETWEEN_CHECKS = 1024


cdef inline double soft_minimum(double a, double b) noexcept nogil:
    """Return -log(exp(-a) + exp(-b)) within 0.02."""
    cdef double nearness = max(1 - 0.09017 * fabs(a - b), 0.0)
    nearness *= nearness
    nearness *= nearness
    return min(a, b) - 0.693147 * nearness * nearness


cdef struct Propagation:
    const GraphView* g
    double coldness   # multiplies every energy
    double* beliefs   # as energies, one per state
    double* cavity    # for the factor at hand, one per state of each of its variables
    double* fresh
    int32_t* digits


cdef inline void next_digits(const GraphView* g, const int32_t* scope, Py_ssize_t order,
                             int32_t* digits) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(order - 1, -1, -1):
        digits[i] += 1
        if digits[i] < g.n_states[scope[i]]:
            return
        digits[i] = 0


cdef inline double entropy_weight(const GraphView* g, Py_ssize_t f) noexcept nogil:
    """Return a weight at which the free energy stays convex: 1/2 on a grid, less if denser.

    A larger one lets the beliefs settle on one of several phases, and hide the others.
    """
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(g.scope_start[f], g.scope_start[f + 1]):
        total += 1.0 / (g.incident_start[g.scope[i] + 1] - g.incident_start[g.scope[i]])
    return min(total / (g.scope_start[f + 1] - g.scope_start[f] - 1), 1.0)


cdef double update(Propagation* p, Py_ssize_t f, double weight, double* messages) noexcept nogil:
    """Renew all of factor f's messages, and return the largest change that it sees in them."""
    cdef const GraphView* g = p.g
    cdef const int32_t* scope = g.scope + g.scope_start[f]
    cdef const double* table = g.energies + g.table_start[f]
    cdef Py_ssize_t order = g.scope_start[f + 1] - g.scope_start[f]
    cdef Py_ssize_t i, s, t, n, entry, at = 0
    cdef double* belief
    cdef double damping = 1 / (1 + (order - 1) * (1 - weight))  # or the messages would oscillate
    cdef double total, least, step, change = 0, sharpness = 1 / weight
    cdef double scale = p.coldness * sharpness
    for i in range(order):
        belief = p.beliefs + g.state_start[scope[i]]
        for s in range(g.n_states[scope[i]]):
            p.cavity[at], p.fresh[at] = belief[s] - sharpness * messages[at], FORBIDDEN
            at += 1
    if order == 2:
        n = g.n_states[scope[0]]
        for s in range(n):
            for t in range(n, at):
                total = min(scale * table[0], FORBIDDEN)
                table += 1
                p.fresh[s] = soft_minimum(p.fresh[s], total + p.cavity[t])
                p.fresh[t] = soft_minimum(p.fresh[t], total + p.cavity[s])
    else:
        for entry in range(g.entry_start[f + 1] - g.entry_start[f]):
            if table[entry] < INFINITY:
                total, at = scale * table[entry], 0
                for i in range(order):
                    total += p.cavity[at + p.digits[i]]
                    at += g.n_states[scope[i]]
                at = 0
                for i in range(order):
                    s = at + p.digits[i]
                    p.fresh[s] = soft_minimum(p.fresh[s], total - p.cavity[s])
                    at += g.n_states[scope[i]]
            next_digits(g, scope, order, p.digits)
    at = 0
    for i in range(order):
        belief, n = p.beliefs + g.state_start[scope[i]], g.n_states[scope[i]]
        least = p.fresh[at]
        for s in range(1, n):
            least = min(least, p.fresh[at + s])
        for s in range(n):
            step = damping * (min(weight * (p.fresh[at] - least), MAX_MESSAGE) - messages[at])
            messages[at] += step
            belief[s] += step
            change = max(change, fabs(step))
            at += 1
    return change * sharpness


cdef void share_beliefs(Propagation* p, double* shares) noexcept nogil:
    """Set what each of a variable's factors receives; a lone variable keeps its belief."""
    cdef const GraphView* g = p.g
    cdef Py_ssize_t v, i, degree
    cdef double least
    for v in range(g.n_variables):
        degree, least = g.incident_start[v + 1] - g.incident_start[v], INFINITY
        for i in range(g.state_start[v], g.state_start[v + 1]):
            least = min(least, p.beliefs[i])
        for i in range(g.state_start[v], g.state_start[v + 1]):
            shares[i] = (p.beliefs[i] - least) / max(degree, 1)
            if degree:
                p.beliefs[i] = least


cdef void rewrite_factor(Propagation* p, Py_ssize_t f, const double* messages,
                         const double* shares, double* out) noexcept nogil:
    cdef const GraphView* g = p.g
    cdef const int32_t* scope = g.scope + g.scope_start[f]
    cdef Py_ssize_t order = g.scope_start[f + 1] - g.scope_start[f], i, at, entry
    for entry in range(g.entry_start[f + 1] - g.entry_start[f]):
        out[entry], at = p.coldness * g.energies[g.table_start[f] + entry], 0
        for i in range(order):
            out[entry] += shares[g.state_start[scope[i]] + p.digits[i]] - messages[at + p.digits[i]]
            at += g.n_states[scope[i]]
        next_digits(g, scope, order, p.digits)


def gauged(Graph graph, Budget budget, double coldness=1.0):
    """Return a graph with ``coldness`` times the same energies, spread in that way.

    Tied tables become copies, so this raises MemoryError if those do not fit.
    """
    cdef GraphView* g = &graph.view
    if 8 * g.entry_start[g.n_factors] > budget.memory // 4:
        raise MemoryError
    beliefs = coldness * graph.unary
    if g.n_factors == 0:
        return Graph(graph.n_states, beliefs, graph.scope_start, graph.scope, graph.table_start,
                     graph.energies, coldness * graph.constant)
    cdef long long[::1] message_start = np.zeros(g.n_factors + 1, np.longlong)
    cdef double[::1] weights = np.empty(g.n_factors)
    cdef Py_ssize_t f, i, sweep, longest = 0
    for f in range(g.n_factors):
        weights[f] = entropy_weight(g, f)
        message_start[f + 1] = message_start[f]
        for i in range(g.scope_start[f], g.scope_start[f + 1]):
            message_start[f + 1] += g.n_states[g.scope[i]]
        longest = max(longest, message_start[f + 1] - message_start[f])
    energies = np.empty(g.entry_start[g.n_factors])
    cdef double[::1] messages = np.zeros(message_start[g.n_factors]), work = np.empty(2 * longest)
    cdef double[::1] belief_view = beliefs, shares = np.empty(len(beliefs)), out = energies
    cdef int32_t[::1] digits = np.zeros(longest, np.int32)
    cdef Propagation p = Propagation(g, coldness, &belief_view[0], &work[0],
                                     &work[longest], &digits[0])
    cdef double change
    with nogil:
        for sweep in range(MAX_SWEEPS):
            change = 0
            for i in range(g.n_factors):
                if i % FACTORS_BETWEEN_CHECKS == 0 and budget.spent():
                    break
                f = g.n_factors - 1 - i if sweep % 2 else i
                change = max(change, update(&p, f, weights[f], &messages[message_start[f]]))
            if change < SETTLED:
                break
        share_beliefs(&p, &shares[0])
        for f in range(g.n_factors):
            rewrite_factor(&p, f, &messages[message_start[f]], &shares[0], &out[g.entry_start[f]])
    return Graph(graph.n_states, beliefs, graph.scope_start, graph.scope,
                 graph.entry_start[:g.n_factors], energies, coldness * graph.constant)


def couplings(Graph graph):
    """Return how strongly variables are held: (the most that one is, the typical amount).

    A factor's coupling is half the range of its finite energies. The first figure adds a
    variable's couplings, the second takes their 2-norm, as suits those of random sign.
    """
    cdef GraphView* g = &graph.view
    cdef double[::1] total = np.zeros(g.n_variables)
    cdef double least, most, energy, strongest = 0, squares = 0
    cdef Py_ssize_t f, i
    with nogil:
        for f in range(g.n_factors):
            least, most = INFINITY, -INFINITY
            for i in range(g.entry_start[f + 1] - g.entry_start[f]):
                energy = g.energies[g.table_start[f] + i]
                if energy < INFINITY:
                    least, most = min(least, energy), max(most, energy)
            energy = min(max(most - least, 0.0) / 2, 1e100)
            for i in range(g.scope_start[f], g.scope_start[f + 1]):
                total[g.scope[i]] += energy
                strongest = max(strongest, total[g.scope[i]])
                squares += energy * energy
    return strongest, sqrt(squares / max(g.n_variables, 1))
