// What ROCm's device library gives a buffered printf: room in the hidden buffer, or null.
DEVICE __attribute__((used, noinline)) GLOBAL char *__printf_alloc(unsigned size)
{
    GLOBAL unsigned *buffer = (GLOBAL unsigned *)((CONSTANT unsigned long *)__builtin_amdgcn_implicitarg_ptr())[9];
    unsigned used = __atomic_load_n(buffer, __ATOMIC_RELAXED);
    do
        if (8 + used + size > buffer[1])
            return 0;
    while (!__atomic_compare_exchange_n(buffer, &used, used + size, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    return (GLOBAL char *)buffer + 8 + used;
}
