# Run-time choice of vector instructions, so that one wheel is both portable and fast.
#
# A module-private function declared `cdef vectorised name(...) noexcept nogil` returns nothing
# and is compiled twice on x86-64 Linux, with and without AVX2; the loader picks one. `cdef inline`
# helpers that it calls are compiled into each copy. `quad` is four doubles with + - * and /.

cdef extern from *:
    """
    #include <string.h>
    #if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
    #define TTMRF_CLONES __attribute__((flatten, target_clones("arch=x86-64-v3", "default")))
    #elif defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
    #define TTMRF_CLONES __attribute__((flatten, target_clones("fma", "default")))
    #else
    #define TTMRF_CLONES
    #endif
    typedef double ttmrf_quad __attribute__((vector_size(32), aligned(8), may_alias));
    #define ttmrf_load(p) (*(const ttmrf_quad*)(p))
    #define ttmrf_store(p, q) (*(ttmrf_quad*)(p) = (q))
    #define ttmrf_splat(x) ((ttmrf_quad){(x), (x), (x), (x)})
    #define ttmrf_lane(q, i) ((q)[i])
    """
    ctypedef void vectorised "TTMRF_CLONES void"
    ctypedef double quad "ttmrf_quad"
    quad load "ttmrf_load"(const double* source) noexcept nogil
    void store "ttmrf_store"(double* target, quad value) noexcept nogil
    quad splat "ttmrf_splat"(double value) noexcept nogil
    double lane "ttmrf_lane"(quad value, int index) noexcept nogil
