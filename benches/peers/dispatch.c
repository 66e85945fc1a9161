// Times empty dispatches through the HSA C API, and prints the nanoseconds of each:
// the round trip, then back to back. Its argument is a code object with a kernel `empty`.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "launch.h"

enum { SLOTS = 4096, COUNT = 2000, REPEATS = 50 };

#define OK(call) ((call) == HSA_STATUS_SUCCESS ? (void)0 : (fprintf(stderr, "%s failed\n", #call), exit(2)))

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

static hsa_status_t keep_last(hsa_agent_t agent, void *last)
{
    *(hsa_agent_t *)last = agent;
    return HSA_STATUS_SUCCESS;
}

int main(int argc, char **argv)
{
    hsa_agent_t gpu;
    hsa_queue_t *queue;
    uint64_t kernel;
    hsa_code_object_reader_t reader;
    hsa_executable_t executable;
    hsa_executable_symbol_t symbol;
    hsa_signal_t done;
    OK(hsa_init());
    OK(hsa_iterate_agents(keep_last, &gpu));
    OK(hsa_code_object_reader_create_from_file(open(argv[argc - 1], O_RDONLY), &reader));
    OK(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
    OK(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
    OK(hsa_executable_freeze(executable, NULL));
    OK(hsa_executable_get_symbol_by_name(executable, "empty.kd", &gpu, &symbol));
    OK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &kernel));
    OK(hsa_queue_create(gpu, SLOTS, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
    OK(hsa_signal_create(0, 0, NULL, &done));

    for (int back_to_back = 0; back_to_back < 2; back_to_back++) {
        double best = 1e18;
        for (int repeat = 0; repeat < REPEATS; repeat++) {
            double start = now();
            for (int i = 1; i <= COUNT; i++) {
                if (back_to_back && i < COUNT) {
                    launch(queue, kernel, NULL, (hsa_signal_t){0});
                    continue;
                }
                hsa_signal_silent_store_relaxed(done, 1);
                launch(queue, kernel, NULL, done);
                if (hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED))
                    return 1;
            }
            double time = (now() - start) / COUNT;
            best = time < best ? time : best;
        }
        printf("%f\n", best);
    }
    return hsa_queue_load_read_index_relaxed(queue) != 2 * COUNT * REPEATS;
}
