"""Dense kernels on row-major matrices, and the only calls to BLAS and LAPACK."""

from libc.math cimport M_LN2, fabs, frexp, ldexp
from scipy.linalg.cython_blas cimport dgemm

from ttmrf._core.simd cimport load, splat, store, vectorised
from ttmrf._core.tiles cimport inner, tile

# Below this many entries in b, BLAS spends more on its call and on packing than it gains.
cdef Py_ssize_t SMALL_OPERAND = 4096


cdef inline void column_panel(int n_quads, Py_ssize_t last, int m, int k, double alpha,
                              const double* a, Py_ssize_t row_step, Py_ssize_t column_step,
                              const double* b, Py_ssize_t ldb, bint accumulate, double* c,
                              Py_ssize_t ldc) noexcept nogil:
    while m >= 4:
        tile(4, n_quads, last, k, alpha, a, row_step, column_step, b, ldb, accumulate, c, ldc)
        a, c, m = a + 4 * row_step, c + 4 * ldc, m - 4
    if m == 3:
        tile(3, n_quads, last, k, alpha, a, row_step, column_step, b, ldb, accumulate, c, ldc)
    elif m == 2:
        tile(2, n_quads, last, k, alpha, a, row_step, column_step, b, ldb, accumulate, c, ldc)
    elif m == 1:
        tile(1, n_quads, last, k, alpha, a, row_step, column_step, b, ldb, accumulate, c, ldc)


cdef inline void narrow_panel(int n, int m, int k, double alpha, const double* a,
                              Py_ssize_t row_step, Py_ssize_t column_step, const double* b,
                              Py_ssize_t ldb, bint accumulate, double* c,
                              Py_ssize_t ldc) noexcept nogil:
    cdef double sums[3]
    cdef const double* x
    cdef const double* y
    cdef int i, j, remaining
    for i in range(m):
        sums[0] = sums[1] = sums[2] = 0
        x, y, remaining = a + i * row_step, b, k
        while remaining > 0:
            for j in range(n):
                sums[j] += x[0] * y[j]
            x, y, remaining = x + column_step, y + ldb, remaining - 1
        for j in range(n):
            c[i * ldc + j] = alpha * sums[j] + (c[i * ldc + j] if accumulate else 0)


cdef vectorised multiply_in_tiles(int m, int n, int k, double alpha, const double* a,
                                  Py_ssize_t row_step, Py_ssize_t column_step, const double* b,
                                  Py_ssize_t ldb, bint accumulate, double* c,
                                  Py_ssize_t ldc) noexcept nogil:
    cdef int width
    if n == 1:
        narrow_panel(1, m, k, alpha, a, row_step, column_step, b, ldb, accumulate, c, ldc)
    elif n == 2:
        narrow_panel(2, m, k, alpha, a, row_step, column_step, b, ldb, accumulate, c, ldc)
    elif n == 3:
        narrow_panel(3, m, k, alpha, a, row_step, column_step, b, ldb, accumulate, c, ldc)
    elif n == 4:
        column_panel(1, 0, m, k, alpha, a, row_step, column_step, b, ldb, accumulate, c, ldc)
    else:
        while n > 0:
            width = n if n <= 12 else 8 if n <= 16 else 12  # never leaves fewer than 5 columns
            if width > 8:
                column_panel(3, width - 4, m, k, alpha, a, row_step, column_step, b, ldb,
                             accumulate, c, ldc)
            else:
                column_panel(2, width - 4, m, k, alpha, a, row_step, column_step, b, ldb,
                             accumulate, c, ldc)
            b, c, n = b + width, c + width, n - width


cdef vectorised multiply_rows(int m, int n, int k, const double* a, Py_ssize_t lda,
                              const double* b, Py_ssize_t ldb, bint accumulate, double* c,
                              Py_ssize_t ldc) noexcept nogil:
    cdef int i, j
    for i in range(m):
        for j in range(n):
            c[i * ldc + j] = (inner(a + i * lda, b + j * ldb, k)
                              + (c[i * ldc + j] if accumulate else 0))


cdef void blas_gemm(bint transpose_a, bint transpose_b, int m, int n, int k, double alpha,
                    const double* a, int lda, const double* b, int ldb, bint accumulate,
                    double* c, int ldc) noexcept nogil:
    # BLAS is column-major, so it is asked for the transposed product.
    cdef char form_a = c'T' if transpose_a else c'N', form_b = c'T' if transpose_b else c'N'
    cdef double beta = accumulate
    dgemm(&form_b, &form_a, &n, &m, &k, &alpha, <double*>b, &ldb, <double*>a, &lda, &beta, c, &ldc)


cdef void multiply(int m, int n, int k, double alpha, const double* a, Py_ssize_t row_step,
                   Py_ssize_t column_step, const double* b, Py_ssize_t ldb, bint accumulate,
                   double* c, Py_ssize_t ldc) noexcept nogil:
    if <Py_ssize_t>n * k <= SMALL_OPERAND or m <= 4:
        multiply_in_tiles(m, n, k, alpha, a, row_step, column_step, b, ldb, accumulate, c, ldc)
    elif column_step == 1 and row_step >= k:
        blas_gemm(False, False, m, n, k, alpha, a, row_step, b, ldb, accumulate, c, ldc)
    else:
        blas_gemm(True, False, m, n, k, alpha, a, max(column_step, m), b, ldb, accumulate, c, ldc)


cdef void gemm(bint transpose_a, bint transpose_b, int m, int n, int k, const double* a, int lda,
               const double* b, int ldb, bint accumulate, double* c, int ldc) noexcept nogil:
    cdef double flipped[1024]
    if transpose_b:
        if not transpose_a and (m == 1 or n == 1):
            multiply_rows(m, n, k, a, lda, b, ldb, accumulate, c, ldc)
            return
        if <Py_ssize_t>n * k > 1024:
            blas_gemm(transpose_a, True, m, n, k, 1, a, lda, b, ldb, accumulate, c, ldc)
            return
        copy_entries(k, n, 1, b, 1, ldb, False, flipped, n)
        b, ldb = flipped, n
    multiply(m, n, k, 1, a, 1 if transpose_a else lda, lda if transpose_a else 1, b, ldb,
             accumulate, c, ldc)


cdef inline void copy_row(Py_ssize_t n, double alpha, const double* a, bint accumulate,
                          double* c) noexcept nogil:
    while n >= 4:
        store(c, splat(alpha) * load(a) + load(c) if accumulate else splat(alpha) * load(a))
        a, c, n = a + 4, c + 4, n - 4
    if n > 0:
        c[0] = alpha * a[0] + (c[0] if accumulate else 0)
    if n > 1:
        c[1] = alpha * a[1] + (c[1] if accumulate else 0)
    if n > 2:
        c[2] = alpha * a[2] + (c[2] if accumulate else 0)


cdef vectorised copy_entries(Py_ssize_t m, Py_ssize_t n, double alpha, const double* a,
                             Py_ssize_t row_step, Py_ssize_t column_step, bint accumulate,
                             double* c, Py_ssize_t ldc) noexcept nogil:
    cdef Py_ssize_t i, j
    if column_step == 1 and row_step == n and ldc == n:
        m, n = 1, m * n
    if column_step == 1 and accumulate:
        for i in range(m):
            copy_row(n, alpha, a + i * row_step, True, c + i * ldc)
    elif column_step == 1:
        for i in range(m):
            copy_row(n, alpha, a + i * row_step, False, c + i * ldc)
    else:
        for i in range(m):
            for j in range(n):
                c[i * ldc + j] = (alpha * a[i * row_step + j * column_step]
                                  + (c[i * ldc + j] if accumulate else 0))


cdef void copy_scaled(Py_ssize_t m, Py_ssize_t n, double alpha, const double* a,
                      Py_ssize_t row_step, Py_ssize_t column_step, bint accumulate, double* c,
                      Py_ssize_t ldc) noexcept nogil:
    copy_entries(m, n, alpha, a, row_step, column_step, accumulate, c, ldc)


cdef vectorised add_squares(const double* x, Py_ssize_t n, double* total) noexcept nogil:
    total[0] = inner(x, x, n)


cdef double sum_of_squares(const double* x, Py_ssize_t n) noexcept nogil:
    cdef double total
    add_squares(x, n, &total)
    return total


cdef double keep_in_range(double* x, Py_ssize_t n) noexcept nogil:
    cdef double largest = 0, half, rest
    cdef Py_ssize_t i
    cdef int exponent
    if 1e-20 < sum_of_squares(x, n) < 1e20:
        return 0
    for i in range(n):
        largest = max(largest, fabs(x[i]))
    frexp(largest, &exponent)
    # In two factors, since the reciprocal of a subnormal number overflows.
    half, rest = ldexp(1, -(exponent // 2)), ldexp(1, exponent // 2 - exponent)
    for i in range(n):
        x[i] = x[i] * half * rest
    return exponent * M_LN2
