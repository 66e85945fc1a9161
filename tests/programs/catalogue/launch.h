/* Loading and launching the test kernels by the book, and other steps that cases share. */
#include <fcntl.h>

#define NONE HSA_FENCE_SCOPE_NONE
#define AGENT HSA_FENCE_SCOPE_AGENT
#define SYSTEM HSA_FENCE_SCOPE_SYSTEM
#define WORDS (BYTES / 4)

#define HEADER(type, barrier, acquire, release)                               \
  (uint16_t)(HSA_PACKET_TYPE_##type | (barrier) << HSA_PACKET_HEADER_BARRIER | \
             (acquire) << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |           \
             (release) << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE)

typedef hsa_kernel_dispatch_packet_t dispatch_t;

/* The arguments of `fill`, `copy` and most other kernels. */
struct arguments {
  void *buffer;
  uint64_t second;
};

/* The start of the hidden arguments of code objects v5. */
struct hidden {
  uint32_t block_count[3];
  uint16_t group_size[3], remainder[3];
};

static hsa_executable_t load_file(const char *path) {
  hsa_code_object_reader_t reader;
  hsa_executable_t executable;
  int file = open(path, O_RDONLY);
  CHECK(file >= 0);
  OK(hsa_code_object_reader_create_from_file(file, &reader));
  OK(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL,
                               &executable));
  OK(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
  OK(hsa_executable_freeze(executable, NULL));
  OK(hsa_code_object_reader_destroy(reader));
  close(file);
  return executable;
}

static hsa_executable_t basic(void) {
  static hsa_executable_t loaded;
  if (!loaded.handle) loaded = load_file("tests/kernels/basic.gfx90a.hsaco");
  return loaded;
}

static uint8_t *kernarg_buffer(void) {
  uint8_t *p = allocate(cpu, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT);
  OK(hsa_amd_agents_allow_access(1, &gpu, NULL, p));
  return memset(p, 0, BYTES);
}

/* A linear dispatch in groups of 64, with the barrier bit, system fences and fresh arguments. */
static dispatch_t dispatch_from(hsa_executable_t executable, const char *kernel, uint32_t items,
                                void *buffer, uint64_t second) {
  char name[64];
  hsa_executable_symbol_t symbol;
  dispatch_t p = {.header = HEADER(KERNEL_DISPATCH, 1, SYSTEM, SYSTEM),
                  .setup = 1,
                  .workgroup_size_x = 64,
                  .workgroup_size_y = 1,
                  .workgroup_size_z = 1,
                  .grid_size_x = items,
                  .grid_size_y = 1,
                  .grid_size_z = 1,
                  .kernarg_address = kernarg_buffer()};
  snprintf(name, sizeof name, "%s.kd", kernel);
  OK(hsa_executable_get_symbol_by_name(executable, name, &gpu, &symbol));
  OK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT,
                                    &p.kernel_object));
  OK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE,
                                    &p.group_segment_size));
  OK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE,
                                    &p.private_segment_size));
  *(struct arguments *)p.kernarg_address = (struct arguments){buffer, second};
  return p;
}

static dispatch_t dispatch(const char *kernel, uint32_t items, void *buffer, uint64_t second) {
  return dispatch_from(basic(), kernel, items, buffer, second);
}

static dispatch_t fill(void *buffer, uint8_t byte) {
  return dispatch("fill", WORDS, buffer, byte * 0x01010101u);
}

static dispatch_t copy(void *to, void *from) { return dispatch("copy", WORDS, to, (uintptr_t)from); }

/* Writes and publishes any kind of packet. */
static void put(hsa_queue_t *q, uint64_t id, const void *packet) {
  uint32_t first;
  memcpy(&first, packet, 4);
  memcpy((char *)slot(q, id) + 4, (const char *)packet + 4, 60);
  __atomic_store_n((uint32_t *)slot(q, id), first, __ATOMIC_RELEASE);
}

static uint64_t send(hsa_queue_t *q, const void *packet) {
  uint64_t id = reserve(q, 1);
  put(q, id, packet);
  ring(q, id);
  return id;
}

/* Returns the completion signal. */
static hsa_signal_t launch(hsa_queue_t *q, dispatch_t p) {
  p.completion_signal = new_signal(1);
  send(q, &p);
  return p.completion_signal;
}

static void run(dispatch_t p) { wait_zero(launch(new_queue(), p)); }

/* Holds back whatever is submitted to `q` next, until the gate that it returns is opened. */
static hsa_signal_t hold(hsa_queue_t *q) {
  hsa_signal_t gate = new_signal(1);
  submit(q, gate, NO_SIGNAL);
  return gate;
}

/* Long enough for the device to look at a ring, on a busy machine too. */
static void long_pause(void) { usleep(400 * 1000); }

static void poll_zero(hsa_signal_t s) {
  while (hsa_signal_load_relaxed(s) != 0) sched_yield();
  __atomic_thread_fence(__ATOMIC_ACQUIRE);
}

static pthread_t spawn(void *(*task)(void *), void *argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, task, argument) == 0);
  return thread;
}

static void in_four_threads(void *(*task)(void *), void *argument) {
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) threads[i] = spawn(task, argument);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static hsa_status_t note_other_gpu(hsa_agent_t agent, void *other) {
  if (agent.handle != cpu.handle && agent.handle != gpu.handle) *(hsa_agent_t *)other = agent;
  return HSA_STATUS_SUCCESS;
}

/* Needs `--gpus 2`. */
static hsa_agent_t other_gpu(void) {
  hsa_agent_t other = {0};
  OK(hsa_iterate_agents(note_other_gpu, &other));
  CHECK(other.handle);
  return other;
}
