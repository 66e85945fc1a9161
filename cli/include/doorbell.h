/* Lets a caching allocator tell doorbell which blocks it has handed out, so that a kernel or copy
 * that strays from them is found. Copy this file into your project: there is nothing to link.
 * Without doorbell, each call is one test of a pointer. */
#ifndef DOORBELL_H
#define DOORBELL_H

#include <dlfcn.h>
#include <stddef.h>

/* Call this as you hand out `size` bytes at `start`, inside memory that you got from HIP or HSA. */
static inline void doorbell_declare_block(void *start, size_t size);

/* Call this as you take back the block at `start`. Work that is already queued may still use it. */
static inline void doorbell_release_block(void *start);

static inline void *doorbell_find_(void **known, const char *name) {
  void *function = __atomic_load_n(known, __ATOMIC_RELAXED);
  if (!function) {
    function = dlsym(NULL, name);
    function = function ? function : (void *)known;
    __atomic_store_n(known, function, __ATOMIC_RELAXED);
  }
  return function == (void *)known ? NULL : function;
}

static inline void doorbell_declare_block(void *start, size_t size) {
  static void *known;
  void *function = doorbell_find_(&known, "hsa_doorbell_declare_block");
  if (function) ((int (*)(void *, size_t))function)(start, size);
}

static inline void doorbell_release_block(void *start) {
  static void *known;
  void *function = doorbell_find_(&known, "hsa_doorbell_release_block");
  if (function) ((int (*)(void *))function)(start);
}

#endif
