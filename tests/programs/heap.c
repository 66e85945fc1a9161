/* The program's heap, under any allocator. `heap WAY` releases locked memory that way while a copy
 * still needs it, and `heap WAY fixed` waits first. With no argument it lists the ways.
 * `heap contract` checks that the allocator's functions still do what they promise. */
#define _GNU_SOURCE
#include "common.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

/* C++'s operators, by their mangled names. */
void *_Znwm(size_t), *_Znam(size_t), *_ZnwmSt11align_val_t(size_t, size_t), *_ZnamSt11align_val_t(size_t, size_t);
void _ZdlPv(void *), _ZdaPv(void *), _ZdlPvm(void *, size_t), _ZdaPvm(void *, size_t);
void _ZdlPvSt11align_val_t(void *, size_t), _ZdaPvmSt11align_val_t(void *, size_t, size_t);
void _ZdlPvRKSt9nothrow_t(void *, const void *);

/* Only the middle of a block is locked. */
#define SIZE (3 * BYTES)
#define FLAGS (MAP_PRIVATE | MAP_ANONYMOUS)
#define MAP mmap(NULL, SIZE, PROT_READ | PROT_WRITE, FLAGS, -1, 0)

#define WAYS(X)                                                                               \
  X(free, malloc(SIZE), free(p))                                                              \
  X(free_large, calloc(1, 1 << 20), free(p))                                                  \
  X(realloc, malloc(SIZE), free(realloc(p, 1 << 20)))                                         \
  X(reallocarray, aligned_alloc(64, SIZE), free(reallocarray(p, 1 << 10, 1 << 10)))           \
  X(delete, _Znwm(SIZE), _ZdlPv(p))                                                           \
  X(delete_array, _Znam(SIZE), _ZdaPv(p))                                                     \
  X(delete_sized, _Znwm(SIZE + 8), _ZdlPvm(p, SIZE + 8))                                      \
  X(delete_array_sized, _Znam(SIZE + 8), _ZdaPvm(p, SIZE + 8))                                \
  X(delete_aligned, _ZnwmSt11align_val_t(SIZE, 256), _ZdlPvSt11align_val_t(p, 256))           \
  X(delete_array_aligned, _ZnamSt11align_val_t(SIZE, 256), _ZdaPvmSt11align_val_t(p, SIZE, 256)) \
  X(delete_nothrow, _Znwm(SIZE), _ZdlPvRKSt9nothrow_t(p, ""))                                 \
  X(munmap, MAP, munmap(p, SIZE))                                                             \
  X(munmap_part, MAP, munmap(p + BYTES, 1))                                                   \
  X(mremap_grow, MAP, mremap(p, SIZE, 1 << 20, MREMAP_MAYMOVE))                               \
  X(mremap_shrink, MAP, mremap(p, SIZE, BYTES, 0))                                            \
  X(mremap_over, MAP, mremap(MAP, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, p))              \
  X(mmap_over, MAP, mmap(p, SIZE, PROT_READ, FLAGS | MAP_FIXED, -1, 0))

static void release(uint8_t *p, void (*way)(uint8_t *)) {
  uint8_t *dev = device_buffer(), *middle = memset(p + BYTES, 7, BYTES);
  hsa_signal_t gate = new_signal(1), done = new_signal(1);
  void *locked;
  OK(hsa_amd_memory_lock(middle, BYTES, &gpu, 1, &locked));
  upload(dev, locked, gate, done);
  if (!fixed) way(p), exit(0);
  open_gate(gate);
  wait_zero(done);
  OK(hsa_amd_memory_unlock(middle));
  way(p);
  CHECK(device_holds(dev, 7));
}

#define DEFINE(name, allocate, action) static void by_##name(uint8_t *p) { action; }
WAYS(DEFINE)

/* Releases of what lies beside locked memory are legal. */
static void neighbours(void) {
  uint8_t *p = MAP, *dev = device_buffer(), *small[3] = {malloc(64), calloc(1, 64), malloc(64)};
  hsa_signal_t gate = new_signal(1), done[2] = {new_signal(1), new_signal(1)};
  void *locked[2];
  OK(hsa_amd_memory_lock(p + BYTES, BYTES, &gpu, 1, &locked[0]));
  OK(hsa_amd_memory_lock(small[1], 64, &gpu, 1, &locked[1]));
  upload(dev, locked[0], gate, done[0]);
  OK(hsa_amd_memory_async_copy(device_buffer(), gpu, locked[1], cpu, 64, 1, &gate, done[1]));
  free(small[0]), free(small[2]);
  CHECK(mremap(p, SIZE, 2 * BYTES, MREMAP_MAYMOVE) == p && munmap(p, BYTES) == 0);
  CHECK(mmap(p + BYTES, BYTES, PROT_READ, FLAGS | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED);
  open_gate(gate);
  wait_zero(done[0]), wait_zero(done[1]);
  OK(hsa_amd_memory_unlock(small[1]));
  free(small[1]);
}

static bool holds(const uint8_t *p, size_t size, uint8_t value) {
  return size == 0 || (p[0] == value && memcmp(p, p + 1, size - 1) == 0);
}

/* Random calls, with each block filled as far as `malloc_usable_size` says. */
static void *churn(void *first_seed) {
  unsigned seed = (uintptr_t)first_seed;
  struct { uint8_t *p; size_t size; } blocks[64] = {0};
  for (int turn = 0; turn < 4000; turn++) {
    int i = rand_r(&seed) % 64, way = rand_r(&seed) % 6;
    size_t size = 1 + rand_r(&seed) % (1 << rand_r(&seed) % 20), alignment = 16 << rand_r(&seed) % 11;
    void *p = blocks[i].p;
    CHECK(holds(p, blocks[i].size, i));
    if (way == 0) {
      p = realloc(p, size);
      CHECK(holds(p, size < blocks[i].size ? size : blocks[i].size, i));
    } else {
      free(p);
      if (way == 1) p = malloc(size);
      if (way == 2) CHECK(holds(p = calloc(size, 1), size, 0));
      if (way == 3) p = memalign(alignment, size);
      if (way == 4) p = aligned_alloc(alignment, size = (size + alignment - 1) & -alignment);
      if (way == 5) CHECK(posix_memalign(&p, alignment, size) == 0);
      CHECK(way < 3 || (uintptr_t)p % alignment == 0);
    }
    CHECK(p && malloc_usable_size(p) >= size);
    blocks[i].size = malloc_usable_size(p);
    blocks[i].p = memset(p, i, blocks[i].size);
  }
  for (int i = 0; i < 64; i++) free(blocks[i].p);
  return NULL;
}

static int contract(void) {
  struct rusage usage;
  uint8_t *vast = realloc(calloc(1, 1 << 29), 1 << 30);
  CHECK(vast && vast[1 << 28] == 0 && getrusage(RUSAGE_SELF, &usage) == 0);
  printf("%s\n", usage.ru_maxrss < 256 << 10 ? "lazy" : "eager");
  fflush(stdout);
  free(vast);

  volatile size_t too_much = SIZE_MAX - 100;
  void *p = memset(malloc(SIZE), 5, SIZE), *unchanged = p;
  CHECK(!malloc(too_much) && errno == ENOMEM && !calloc(too_much / 2, 4) && !malloc(too_much / 4));
  CHECK(!reallocarray(p, too_much / 2, 4) && errno == ENOMEM && holds(unchanged, SIZE, 5));
  CHECK(posix_memalign(&p, 24, SIZE) == EINVAL && p == unchanged);
  free(p);

  /* Some allocators cannot fork while other threads allocate. */
  pid_t child = fork();
  pthread_t threads[3];
  for (uintptr_t i = 0; i < 3; i++) CHECK(pthread_create(&threads[i], NULL, churn, (void *)i) == 0);
  churn((void *)3);
  if (child == 0) _exit(0);
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
  return 0;
}

int main(int argc, char **argv) {
#define LIST(name, allocate, action) puts(#name);
  if (argc == 1) {
    WAYS(LIST)
    return 0;
  }
  start(argc - 1, argv + 1);
  if (!strcmp(argv[1], "contract")) return contract();
#define RUN(name, allocate, action) if (!strcmp(argv[1], #name)) release(allocate, by_##name);
  WAYS(RUN)
  if (!strcmp(argv[1], "neighbours")) neighbours();
  return finish(true);
}
