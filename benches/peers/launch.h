// A launch as C programs write it: one ring for each packet, with the barrier bit and both fences at system scope.
#include <hsa/hsa.h>

static void launch(hsa_queue_t *queue, uint64_t kernel, void *kernargs, hsa_signal_t done)
{
    uint64_t id = hsa_queue_add_write_index_relaxed(queue, 1);
    while (id - hsa_queue_load_read_index_scacquire(queue) >= queue->size) {
    }
    hsa_kernel_dispatch_packet_t *p = (hsa_kernel_dispatch_packet_t *)queue->base_address + (id & (queue->size - 1));
    p->workgroup_size_x = p->workgroup_size_y = p->workgroup_size_z = 1;
    p->grid_size_x = p->grid_size_y = p->grid_size_z = 1;
    p->private_segment_size = p->group_segment_size = 0;
    p->kernel_object = kernel;
    p->kernarg_address = kernargs;
    p->completion_signal = done;
    uint32_t header = HSA_PACKET_TYPE_KERNEL_DISPATCH | 1 << HSA_PACKET_HEADER_BARRIER |
                      HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
                      HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
    __atomic_store_n((uint32_t *)p, header | 1 << 16, __ATOMIC_RELEASE);
    hsa_signal_store_screlease(queue->doorbell_signal, id);
}
