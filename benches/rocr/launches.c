// The C side of main.rs, which gives it all that it uses.
#include "../peers/launch.h"

// Each launch gets `argument` in a block of 64 bytes of its own, and a signal of its own unless `signals` is null.
void launches(hsa_queue_t *queue, uint64_t kernel, uint64_t *kernargs, uint64_t argument, hsa_signal_t *signals, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        kernargs[8 * i] = argument;
        if (signals)
            hsa_signal_silent_store_relaxed(signals[i], 1);
        launch(queue, kernel, &kernargs[8 * i], signals ? signals[i] : (hsa_signal_t){0});
    }
}
