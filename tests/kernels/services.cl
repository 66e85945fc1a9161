// Kernels that call the host and wait for each other, by the protocols of ROCm's device libraries.
// They need no library, so only one work-item of each wave may make calls.
#include "ids.h"

#define HIDDEN(offset) (((__constant ulong *)__builtin_amdgcn_implicitarg_ptr())[(offset) / 8])

enum { PRINTF = 2, DEVICE_MEMORY = 3 };
enum { HEADERS, PAYLOADS, DOORBELL, FREE_STACK, READY_STACK, INDEX_MASK };
enum { NEXT, ACTIVE_LANES, CONTROL };

static __global ulong *header(__global ulong *buffer, ulong link)
{
    return (__global ulong *)buffer[HEADERS] + 3 * (link & buffer[INDEX_MASK]);
}

static void push(__global ulong *buffer, int stack, ulong link)
{
    ulong top = __atomic_load_n(&buffer[stack], __ATOMIC_RELAXED);
    do
        __atomic_store_n(&header(buffer, link)[NEXT], top, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&buffer[stack], &top, link, 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED));
}

// A thread that sleeps on the signal is woken only by an interrupt, with the event's id in its mailbox.
static void add_to_signal(__global ulong *signal)
{
    enum { VALUE = 1, MAILBOX, EVENT };
    __atomic_fetch_add(&signal[VALUE], 1, __ATOMIC_RELEASE);
    if (signal[MAILBOX]) {
        uint event = signal[EVENT];
        __atomic_store_n((__global ulong *)signal[MAILBOX], event, __ATOMIC_RELEASE);
        __builtin_amdgcn_s_sendmsg(1, __builtin_amdgcn_readfirstlane(event) & 0xff);
    }
}

static ulong call(uint service, ulong first, ulong second)
{
    __global ulong *buffer = (__global ulong *)HIDDEN(80);
    ulong link = __atomic_load_n(&buffer[FREE_STACK], __ATOMIC_ACQUIRE), next;
    do
        next = __atomic_load_n(&header(buffer, link)[NEXT], __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&buffer[FREE_STACK], &link, next, 0, __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE));

    __global ulong *packet = header(buffer, link);
    __global ulong *slot = (__global ulong *)buffer[PAYLOADS] + 512 * (link & buffer[INDEX_MASK]);
    slot[0] = first, slot[1] = second;
    packet[ACTIVE_LANES] = 1;
    __atomic_store_n(&packet[CONTROL], service | 1ul << 32, __ATOMIC_RELAXED);
    push(buffer, READY_STACK, link);
    add_to_signal((__global ulong *)buffer[DOORBELL]);
    while (__atomic_load_n(&packet[CONTROL], __ATOMIC_ACQUIRE) >> 32)
        __builtin_amdgcn_s_sleep(1);
    ulong answer = slot[0];
    push(buffer, FREE_STACK, link + buffer[INDEX_MASK] + 1);
    return answer;
}

// Sends a format and one argument, a word at a time. Returns the length of the text.
static ulong print(ulong is_stderr, __constant char *format, ulong argument)
{
    const ulong begin = 1, end = 2, one_word = 1 << 5;
    ulong message = call(PRINTF, begin | one_word, is_stderr);
    for (bool more = true; more;) {
        ulong word = 0;
        for (int byte = 0; byte < 8 && (more = *format); byte++)
            word |= (ulong)(uchar)*format++ << 8 * byte;
        message = call(PRINTF, message, word);
    }
    return call(PRINTF, message | end, argument);
}

__kernel void greet(__global ulong *lengths)
{
    lengths[GROUP_ID(0)] = print(0, "group %02d says hello\n", GROUP_ID(0));
}

// What HIP's `assert(n < 10)` does.
__kernel void check(uint n)
{
    if (n >= 10) {
        print(1, "check.hip:%u: check: Device-side assertion `n < 10' failed.\n", 42);
        __builtin_trap();
    }
}

// Asks for memory, uses its last byte, gives it back, and asks again. Then reads the heap's table.
__kernel void borrow(__global ulong *out, ulong size)
{
    out[0] = call(DEVICE_MEMORY, 0, size);
    if (out[0]) {
        ((__global uchar *)out[0])[size - 1] = 1;
        call(DEVICE_MEMORY, out[0], 0);
    }
    out[1] = call(DEVICE_MEMORY, 0, size);
    out[2] = ((__global ulong *)HIDDEN(96))[128 * 1024 / 8 - 1];
}

// Each work-group writes its number, waits for all the others, and reads its neighbour's.
__kernel void rotate(__global uint *numbers, __global uint *out)
{
    __global uint *state = (__global uint *)HIDDEN(88);
    uint groups = state[10], group = GROUP_ID(0);
    if (LOCAL_ID(0) == 0) {
        numbers[group] = group;
        uint target = (__atomic_fetch_add(&state[8], 1, __ATOMIC_ACQ_REL) / groups + 1) * groups;
        while (__atomic_load_n(&state[8], __ATOMIC_ACQUIRE) < target)
            __builtin_amdgcn_s_sleep(1);
        out[group] = numbers[(group + 1) % groups];
    }
}

__kernel __attribute__((amdgpu_flat_work_group_size(1, 256))) void many_vector_registers(void)
{
    __asm volatile("" ::: "v150");
}

__kernel void many_scalar_registers(void) { __asm volatile("" ::: "s100"); }

// The compiler loads all 16 bytes, of which a program need only have the first 12.
__kernel void sum_of_three(__global uint *out, __constant uint3 *v) { *out = v->x + v->y + v->z; }
