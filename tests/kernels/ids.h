// Work-item ids and barriers from compiler builtins, so that the kernels need no device library.
// Other OpenCL implementations get the standard functions, and can run the same sources.
#ifdef __AMDGCN__
#define LOCAL_ID(axis) ((axis) ? __builtin_amdgcn_workitem_id_y() : __builtin_amdgcn_workitem_id_x())
#define GROUP_ID(axis) ((axis) ? __builtin_amdgcn_workgroup_id_y() : __builtin_amdgcn_workgroup_id_x())
#define BARRIER()                                              \
    do {                                                       \
        __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"); \
        __builtin_amdgcn_s_barrier();                          \
        __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"); \
    } while (0)
#define ATOMIC_ADD(p, v) __atomic_fetch_add((p), (v), __ATOMIC_RELAXED)
#else
#define LOCAL_ID(axis) ((uint)get_local_id(axis))
#define GROUP_ID(axis) ((uint)get_group_id(axis))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define ATOMIC_ADD(p, v) atomic_add((p), (v))
#endif
