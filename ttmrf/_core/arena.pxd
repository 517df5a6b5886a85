# A stack allocator for kernels: taking memory is a pointer bump, and pointers never move.

from libc.stdlib cimport free, malloc


cdef struct Block:
    Block* previous
    Block* next
    size_t size


cdef struct Mark:
    Block* block
    size_t used


cdef struct Arena:
    Mark top
    size_t held   # bytes obtained from the system
    size_t limit


cdef inline void open_arena(Arena* arena, size_t limit) noexcept nogil:
    arena.top.block = NULL
    arena.top.used = 0
    arena.held = 0
    arena.limit = limit


cdef inline void free_blocks_from(Arena* arena, Block* block) noexcept nogil:
    cdef Block* following
    while block != NULL:
        following = block.next
        arena.held -= block.size
        free(block)
        block = following


cdef inline void release(Arena* arena, Mark mark) noexcept nogil:
    """Give back, for reuse, all that was taken since ``mark = arena.top``."""
    if mark.block != NULL:
        arena.top = mark
    elif arena.top.block != NULL:
        while arena.top.block.previous != NULL:
            arena.top.block = arena.top.block.previous
        arena.top.used = 0


cdef inline void close_arena(Arena* arena) noexcept nogil:
    release(arena, Mark(NULL, 0))
    free_blocks_from(arena, arena.top.block)
    arena.top.block = NULL


cdef inline bint next_block(Arena* arena, size_t n_bytes) noexcept nogil:
    cdef Block* current = arena.top.block
    cdef Block* block = current.next if current != NULL else NULL
    cdef size_t size
    if block == NULL or block.size < n_bytes:
        if current != NULL:
            free_blocks_from(arena, block)
            current.next = NULL
        size = max(n_bytes, min(max(arena.held // 2, <size_t>1 << 15), <size_t>1 << 24))
        if size > arena.limit - min(arena.held, arena.limit):
            return False
        block = <Block*>malloc(size + 128)  # room for the header and for alignment
        if block == NULL:
            return False
        block[0] = Block(current, NULL, size)
        if current != NULL:
            current.next = block
        arena.held += size
    arena.top = Mark(block, 0)
    return True


cdef inline void* take_bytes(Arena* arena, size_t n_bytes) noexcept nogil:
    """Return uninitialised memory aligned to 32 bytes, or NULL past the arena's limit."""
    n_bytes = (n_bytes + 31) & ~<size_t>31
    if arena.top.block == NULL or arena.top.used + n_bytes > arena.top.block.size:
        if not next_block(arena, n_bytes):
            return NULL
    cdef size_t start = ((<size_t>arena.top.block + 95) & ~<size_t>63) + arena.top.used
    arena.top.used += n_bytes
    return <void*>start


cdef inline double* take(Arena* arena, size_t n_doubles) noexcept nogil:
    return <double*>take_bytes(arena, n_doubles * sizeof(double))
