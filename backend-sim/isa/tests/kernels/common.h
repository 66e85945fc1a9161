// Ids, fences and atomics from compiler builtins, so that the kernels need no device library.
#define ITEM __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define RELEASE(scope) __builtin_amdgcn_fence(__ATOMIC_RELEASE, scope)
#define ACQUIRE(scope) __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, scope)
#define BARRIER() (RELEASE("workgroup"), __builtin_amdgcn_s_barrier(), ACQUIRE("workgroup"))
#define AGENT __MEMORY_SCOPE_DEVICE
#define WORKGROUP __MEMORY_SCOPE_WRKGRP
#define LOAD(p, order, scope) __scoped_atomic_load_n(p, __ATOMIC_##order, scope)
#define STORE(p, v, order, scope) __scoped_atomic_store_n(p, v, __ATOMIC_##order, scope)
#define ADD(p, v, order, scope) __scoped_atomic_fetch_add(p, v, __ATOMIC_##order, scope)
#define SWAP(p, v, order, scope) __scoped_atomic_exchange_n(p, v, __ATOMIC_##order, scope)
// Hides a value from the optimiser.
#define OPAQUE(x) ({ __typeof__(x) hidden = (x); __asm__ volatile("" : "+v"(hidden)); hidden; })

// Assembly that is spelt differently from gfx12 on.
#ifdef __GFX12__
#define WAIT_LOADS(count) "s_wait_loadcnt " #count "\n"
#define WAIT_SCALARS(count) "s_wait_kmcnt " #count "\n"
#define WAIT_LDS "s_wait_dscnt 0\n"
#define S_BARRIER "s_barrier_signal -1\n s_barrier_wait -1\n"
#define NO_OFFSET "null"
#else
#define WAIT_LOADS(count) "s_waitcnt vmcnt(" #count ")\n"
#define WAIT_SCALARS(count) "s_waitcnt lgkmcnt(" #count ")\n"
#define WAIT_LDS "s_waitcnt lgkmcnt(0)\n"
#define S_BARRIER "s_barrier\n"
#define NO_OFFSET "0"
#endif
#define WAIT_ALL "\n" WAIT_LOADS(0) WAIT_SCALARS(0) WAIT_LDS
