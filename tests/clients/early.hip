// The host's own loads, stores and system calls beside unfinished work. `early NAME` makes a mistake, and
// `early NAME fixed` is its legal twin. Names that start `legal-` have no mistake, and must run as they
// would on a GPU. With no argument it lists each case, with the finding that it must get.
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <fstream>
#include <future>
#include <mutex>
#include <numeric>
#include <thread>

#include "check.h"

#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define LOAD(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define STORE(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)
#define GPU_LOAD(p) __hip_atomic_load(p, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM)
#define GPU_STORE(p, v) __hip_atomic_store(p, v, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM)
#define DOWN(h, bytes) OK(hipMemcpyAsync(h, d, bytes, hipMemcpyDeviceToHost, a))
#define UP(h, bytes) OK(hipMemcpyAsync(d, h, bytes, hipMemcpyHostToDevice, a))
#define WAIT() OK(hipStreamSynchronize(a))

constexpr int N = 4096, BYTES = N * sizeof(int);
static bool fixed;
static hipStream_t a, b;
static int *d;
static volatile int seen;

template <class T = int> static T *pinned(size_t count = N) {
  void *p;
  OK(hipHostMalloc(&p, count * sizeof(T)));
  return (T *)memset(p, 0, count * sizeof(T));
}

template <class T = int> static T *managed(size_t count = N) {
  void *p;
  OK(hipMallocManaged(&p, count * sizeof(T)));
  return (T *)memset(p, 0, count * sizeof(T));
}

struct Particle {
  float x, y, z, v;
};
__managed__ int variable[64];

__global__ void fill(int *p, int value) { p[I] = value; }
__global__ void fill_variable() { variable[I] = 1; }
__global__ void advance(Particle *p) { p[I].x += 1; }
__global__ void add_up(int *total, const int *in) { atomicAdd(total, in[I] + 1); }
__global__ void append(int *count, int *list) { list[atomicAdd(count, 1)] = 1; }
__global__ void fill_rows(int **rows) { rows[blockIdx.y][I] = 1; }
__global__ void count_groups(int *count) { if (threadIdx.x == 0) atomicAdd_system(count, 1); }
__global__ void until_stopped(int *stop, int *turns) {
  int n = 0;
  while (!GPU_LOAD(stop)) n++;
  *turns = n;
}
__global__ void fill_between_fences(int *p) {
  p[I] = 1;
  __syncthreads();
  __threadfence_system();
  p[I + 256] = 2;
}
__global__ void print_and_fill(int *p) {
  if (I == 0) printf("filling\n");
  p[I] = 1;
}
__global__ void bounded_wait(volatile int *go, int *late) {
  for (int i = 0; i < 1000000; i++)
    if (*go) return;
  *late = 1;
}
__device__ void announce(int *done) {
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) GPU_STORE(done, 1);
}
template <bool is_late> __global__ void fill_and_announce(int *out, int *done, int *other) {
  (is_late ? other : out)[I] = 1;
  announce(done + blockIdx.x);
  if (is_late) out[I] = 1;
}
__global__ void fill_twice_and_announce(int *out, int *again, int *done) {
  out[I] = again[I] = 1;
  announce(done + blockIdx.x);
}
__global__ void fill_and_flag(int *out, int *done, bool has_barrier) {
  out[I] = 1;
  if (has_barrier) __syncthreads();
  if (I == 0) GPU_STORE(done, 1);
}
template <bool counts> __global__ void fill_and_count(int *out, int *done) {
  out[I] = 1;
  __threadfence_system();
  __syncthreads();
  if (!counts && I == 0) GPU_STORE(done, 16);
  if (counts && threadIdx.x == 0) __hip_atomic_fetch_add(done, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
}
__global__ void announce_and_stay(int *out, int *done, int *stop) {
  out[I] = 1;
  announce(done);
  while (!GPU_LOAD(stop)) {}
}
__global__ void copy_when_told(int *go, int *to, const int *from) {
  while (!GPU_LOAD(go)) {}
  to[I] = from[I];
}
struct Mailbox {
  int asked, answered, question[64], answer[64];
};
__global__ void serve(Mailbox *box, int turns) {
  for (int turn = 1; turn <= turns; turn++) {
    while (GPU_LOAD(&box->asked) != turn) {}
    box->answer[I] = 2 * box->question[I];
    __threadfence_system();
    __syncthreads();
    if (I == 0) GPU_STORE(&box->answered, turn);
  }
}

// While this lives, a kernel is running that could touch any page.
struct Persistent {
  int *stop = pinned(1);
  Persistent() { until_stopped<<<1, 1, 0, b>>>(stop, d + N); }
  ~Persistent() { STORE(stop, 1), OK(hipStreamSynchronize(b)); }
};

static void succeeded(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static const struct {
  const char *name, *finding;
  void (*run)();
} cases[] = {
  {"struct-field", "error:host-access-in-flight", [] {
    Particle *p = managed<Particle>();
    advance<<<16, 256, 0, a>>>(p);
    seen = p[7].y, p[7].z = 1;
    if (fixed) WAIT();
    seen = p[7].x;  // struct-field
  }},
  {"sum", "warning:host-access-in-flight", [] {
    int *total = managed(1);
    add_up<<<16, 256, 0, a>>>(total, d);
    if (fixed) WAIT();
    seen = *total;  // sum
  }},
  {"counter-reset", "error:host-access-in-flight", [] {
    int *count = managed(1);
    append<<<16, 256, 0, a>>>(count, d);
    if (fixed) WAIT();
    *(volatile int *)count = 0;  // counter-reset
  }},
  {"training-loop", "error:host-access-in-flight", [] {
    int *batch = pinned(), *loss = pinned(8);
    for (int i = 0; i < 8; i++) {
      std::fill(batch, batch + N, i);  // training-loop
      UP(batch, BYTES);
      add_up<<<16, 256, 0, a>>>(d + N, d);
      DOWN(loss + i, 4);
      if (fixed) WAIT();
    }
  }},
  {"last-byte", "error:host-access-in-flight", [] {
    char *h = pinned<char>(BYTES), copy[100];
    DOWN(h, 4001);
    memset(h + 4001, 1, 37);
    memcpy(copy, h + (fixed ? 4001 : 4000), 37 + seen);  // last-byte
    seen = copy[5];
  }},
  {"fread", "error:host-access-in-flight", [] {
    int *h = pinned();
    FILE *zeros = fopen("/dev/zero", "rb");
    for (int chunk = 0; chunk < 8; chunk++) {
      CHECK(fread(h, 4, N, zeros) == N);  // fread
      UP(h, BYTES);
      if (fixed) WAIT();
    }
  }},
  {"send", "error:host-access-in-flight", [] {
    int *h = pinned(), ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    fill<<<1, 64, 0, a>>>(h + 64, 1);
    CHECK(send(ends[0], h, 256, 0) == 256);
    if (fixed) WAIT();
    CHECK(syscall(SYS_write, ends[0], h, 257) == 257);  // send
  }},
  {"pointer-table", "error:host-access-in-flight", [] {
    int *m = managed();
    OK(hipMemcpy(d, &m, sizeof m, hipMemcpyHostToDevice));
    fill_rows<<<16, 256, 0, a>>>((int **)d);
    if (fixed) WAIT();
    seen = m[5];  // pointer-table
  }},
  {"printf", "error:host-access-in-flight", [] {
    int *m = managed();
    print_and_fill<<<1, 256, 0, a>>>(m);
    if (fixed) WAIT();
    seen = m[200];  // printf
  }},
  {"before-barrier", "error:host-access-in-flight", [] {
    int *m = managed();
    fill_between_fences<<<1, 256, 0, a>>>(m);
    if (fixed) WAIT();
    seen = m[3];  // before-barrier
  }},
  {"after-fence", "error:host-access-in-flight", [] {
    int *m = managed();
    fill_between_fences<<<1, 256, 0, a>>>(m);
    if (fixed) WAIT();
    seen = m[300];  // after-fence
  }},
  {"managed-variable", "error:host-access-in-flight", [] {
    fill_variable<<<1, 64, 0, a>>>();
    if (fixed) WAIT();
    seen = variable[3];  // managed-variable
  }},
  {"vector-edge", "error:host-access-in-flight", [] {
    std::vector<int> h(N + 3);
    OK(hipHostRegister(h.data(), h.size() * sizeof(int), 0));
    DOWN(h.data() + 3, BYTES);
    if (fixed) WAIT();
    seen = h.back();  // vector-edge
    WAIT();
    OK(hipHostUnregister(h.data()));
  }},
  {"small-vector", "error:host-access-in-flight", [] {
    std::vector<int> h(10);
    OK(hipHostRegister(h.data(), 40, 0));
    DOWN(h.data(), 40);
    if (fixed) WAIT();
    seen = h[2];  // small-vector
    WAIT();
    OK(hipHostUnregister(h.data()));
  }},
  {"behind-slow-callback", "error:host-access-in-flight", [] {
    int *m = managed();
    OK(hipStreamAddCallback(a, [](hipStream_t, hipError_t, void *) { usleep(100000); }, nullptr, 0));
    fill<<<1, 64, 0, a>>>(m, 1);
    if (fixed) WAIT();
    seen = m[3];  // behind-slow-callback
  }},
  {"before-callback", "error:host-access-in-flight", [] {
    int *h = pinned();
    DOWN(h, BYTES);
    OK(hipStreamAddCallback(a, [](hipStream_t, hipError_t, void *) {}, nullptr, 0));
    if (fixed) WAIT();
    seen = h[3];  // before-callback
  }},
  {"call-after-value", "error:host-access-in-flight", [] {
    int *h = pinned(), *go = pinned(), zeros = open("/dev/zero", O_RDONLY);
    OK(hipStreamAddCallback(a, [](hipStream_t, hipError_t, void *) {}, nullptr, 0));
    WAIT();
    OK(hipStreamWaitValue32(a, go, 1, hipStreamWaitValueGte, ~0u));
    UP(h, BYTES);
    STORE(go, 1);
    if (fixed) WAIT();
    CHECK(read(zeros, h, 4) == 4);  // call-after-value
  }},
  {"after-pageable-upload", "warning:host-access-in-flight", [] {
    int *h = pinned(), scale = 2;
    UP(h, BYTES);
    OK(hipMemcpyAsync(d + N, &scale, 4, hipMemcpyHostToDevice, a));
    if (fixed) WAIT();
    *(volatile int *)h = 1;  // after-pageable-upload
  }},
  {"data-after-flag", "error:host-access-in-flight", [] {
    int *done = pinned(1), *h = pinned();
    if (fixed) fill_and_announce<false><<<1, 256, 0, a>>>(h, done, d);
    else fill_and_announce<true><<<1, 256, 0, a>>>(h, done, d);
    while (!LOAD(done)) {}
    seen = h[9];  // data-after-flag
  }},
  {"flag-never-reset", "error:host-access-in-flight", [] {
    int *done = pinned(1), *h = pinned();
    for (int turn = 0; turn < 2; turn++) {
      if (fixed) *done = 0;
      fill_and_announce<false><<<1, 256, 0, a>>>(h, done, d);
      while (!LOAD(done)) {}  // flag-never-reset
      seen = h[9];  // flag-never-reset
    }
  }},
  {"value-never-reset", "error:host-access-in-flight", [] {
    int *done = pinned(1), *h = pinned();
    for (int turn = 1; turn <= 2; turn++) {
      DOWN(h, BYTES);
      OK(hipStreamWriteValue32(a, done, fixed ? turn : 1, 0));
      while (LOAD(done) != (fixed ? turn : 1)) {}  // value-never-reset
      seen = h[9];  // value-never-reset
    }
  }},
  {"data-after-go", "error:host-access-in-flight", [] {
    Mailbox *box = pinned<Mailbox>(1);
    serve<<<1, 64, 0, a>>>(box, 3);
    for (int turn = 1; turn <= 3; turn++) {
      box->question[5] = turn;
      STORE(&box->asked, turn);
      if (!fixed) *(volatile int *)&box->question[5] = 1;  // data-after-go
      while (LOAD(&box->answered) != turn) {}
    }
  }},
  {"answer-too-soon", "error:host-access-in-flight", [] {
    Mailbox *box = pinned<Mailbox>(1);
    serve<<<1, 64, 0, a>>>(box, 3);
    for (int turn = 1; turn <= 3; turn++) {
      STORE(&box->asked, turn);
      if (!fixed) seen = box->answer[5];  // answer-too-soon
      while (LOAD(&box->answered) != turn) {}
    }
  }},
  {"answer-too-soon-in-one-round", "error:host-access-in-flight", [] {
    Mailbox *box = pinned<Mailbox>(1);
    serve<<<1, 64, 0, a>>>(box, 6);
    for (int turn = 1; turn <= 6; turn++) {
      STORE(&box->asked, turn);
      if (!fixed && turn == 4) seen = *(volatile int *)&box->answer[5];  // answer-too-soon-in-one-round
      while (LOAD(&box->answered) != turn) {}
      seen = box->answer[5];
    }
  }},
  {"flag-without-barrier", "error:host-access-in-flight", [] {
    int *done = pinned(1), *h = pinned();
    fill_and_flag<<<1, 256, 0, a>>>(h, done, fixed);
    while (!LOAD(done)) {}
    CHECK(h[0] == 1);
    seen = h[100];  // flag-without-barrier
  }},
  {"refill-after-opening-a-gate", "error:host-access-in-flight", [] {
    int *h = pinned();
    uint64_t *go;
    OK(hipExtMallocWithFlags((void **)&go, 8, hipMallocSignalMemory));
    *go = 0;
    OK(hipStreamWaitValue64(a, go, 1, hipStreamWaitValueGte, ~0ull));
    UP(h, BYTES);
    *(volatile int *)h = 1;
    STORE(go, 1);
    if (!fixed) *(volatile int *)h = 2;  // refill-after-opening-a-gate
    STORE(go, 2);
  }},
  {"slow-kernel-behind-a-gate", "error:host-access-in-flight", [] {
    int *go = pinned(1), *h = pinned();
    OK(hipStreamWaitValue32(a, go, 1, hipStreamWaitValueGte, ~0u));
    print_and_fill<<<1, 64, 0, a>>>(h);
    STORE(go, 1);
    if (fixed) WAIT();
    seen = h[9];  // slow-kernel-behind-a-gate
  }},
  {"beside-a-blocked-read", "error:host-access-in-flight", [] {
    int *h = pinned(), ends[2];
    CHECK(pipe(ends) == 0);
    std::thread reader([=] { CHECK(read(ends[0], h + 512, 4) == 4); });
    usleep(20000);
    fill<<<1, 64, 0, a>>>(h, 1);
    if (fixed) WAIT();
    seen = h[0];  // beside-a-blocked-read
    CHECK(write(ends[1], "four", 4) == 4);
    reader.join();
    CHECK(!memcmp(h + 512, "four", 4));
  }},
  {"legal-structures-for-the-system", "", [] {
    struct Record {
      struct stat file;
      int ends[2];
      char noise[64];
    } *record = managed<Record>(1);
    int kernels = 0;
    auto close_pages = [&] { fill<<<1, 64, 0, a>>>(d, ++kernels); };
    close_pages(), CHECK(stat(".", &record->file) == 0);
    close_pages(), CHECK(pipe(record->ends) == 0);
    close_pages(), CHECK(syscall(SYS_fstat, 0, &record->file) == 0);
    close_pages(), CHECK(getentropy(record->noise, 64) == 0);
  }},
  {"legal-strings-beside-a-download", "", [] {
    char *text = (char *)memset(pinned(), 'a', BYTES);
    text[2070] = text[4095] = 0;
    DOWN(text + 2080, 2008);
    CHECK(strlen(text) == 2070 && strlen(text + 4088) == 7);
  }},
  {"after-free", "error:memory-freed-in-flight", [] {
    int *h = pinned();
    DOWN(h, BYTES);
    WAIT();
    if (!fixed) OK(hipHostFree(h));  // after-free
    seen = h[3];  // after-free
  }},
  {"another-groups-flag", "error:host-access-in-flight", [] {
    int *done = pinned(16), *h = pinned();
    fill_and_announce<false><<<16, 256, 0, a>>>(h, done, d);
    for (int group = 0; group < (fixed ? 16 : 15); group++)
      while (!LOAD(done + group)) {}
    for (int i = 0; i < N; i++) seen = h[i];  // another-groups-flag
  }},
  {"first-group-announces-all", "error:host-access-in-flight", [] {
    int *done = pinned(1), *h = pinned();
    if (fixed) fill_and_count<true><<<16, 256, 0, a>>>(h, done);
    else fill_and_count<false><<<16, 256, 0, a>>>(h, done);
    while (LOAD(done) < 16) {}
    CHECK(h[0] == 1);
    seen = h[N / 2];  // first-group-announces-all
  }},
  {"legal-copy-after-each-groups-flag", "", [] {
    int *done = pinned(16), *h = pinned(), *on_host = pinned();
    fill_twice_and_announce<<<16, 256, 0, a>>>(d, on_host, done);
    for (int group = 0; group < 16; group++) {
      while (!LOAD(done + group)) {}
      CHECK(on_host[group * 256] == 1);
      OK(hipMemcpyAsync(h + group * 256, d + group * 256, 1024, hipMemcpyDeviceToHost, b));
    }
  }},
  {"legal-flag-per-group", "", [] {
    int *done = pinned(16), *h = pinned();
    fill_and_announce<false><<<16, 256, 0, a>>>(h, done, d);
    for (int group = 0; group < 16; group++) {
      while (!LOAD(done + group)) {}
      CHECK(h[group * 256] == 1);
    }
  }},
  {"legal-mailbox", "", [] {
    Mailbox *box = pinned<Mailbox>(1);
    serve<<<1, 64, 0, a>>>(box, 20);
    for (int turn = 1; turn <= 20; turn++) {
      std::fill(box->question, box->question + 64, turn);
      STORE(&box->asked, turn);
      while (LOAD(&box->answered) != turn) {}
      CHECK(std::accumulate(box->answer, box->answer + 64, 0) == 128 * turn);
    }
  }},
  {"legal-value-then-launch", "", [] {
    int *done = pinned(1);
    fill<<<16, 256, 0, a>>>(d, 1);
    OK(hipStreamWriteValue32(a, done, 1, 0));
    while (!LOAD(done)) usleep(10);
    fill<<<16, 256, 0, b>>>(d, 2);
  }},
  {"legal-flag-then-copy", "", [] {
    int *words = pinned(2), *h = pinned();
    fill<<<1, 64, 0, a>>>(d + 64, 2);
    announce_and_stay<<<1, 64, 0, a>>>(d, words, words + 1);
    while (!LOAD(words)) {}
    OK(hipMemcpyAsync(h, d, 512, hipMemcpyDeviceToHost, b));
    OK(hipStreamSynchronize(b));
    STORE(words + 1, 1);
    CHECK(h[0] == 1 && h[64] == 2);
  }},
  {"go-before-upload", "error:missing-dependency", [] {
    int *go = pinned(1), *h = pinned();
    copy_when_told<<<1, 64, 0, b>>>(go, d + N, d);  // go-before-upload
    UP(h, 256);
    if (fixed) WAIT();
    STORE(go, 1);
    WAIT();
  }},
  {"legal-bounded-wait", "", [] {
    int *go = pinned(1), *late = pinned(1);
    bounded_wait<<<1, 1, 0, a>>>(go, late);
    STORE(go, 1);
    WAIT();
    CHECK(!*late);
  }},
  {"legal-shared-counter", "", [] {
    int *count = pinned(1);
    count_groups<<<16, 256, 0, a>>>(count);
    __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
    WAIT();
    CHECK(*count == 17);
  }},
  {"legal-stopped-by-copy", "", [] {
    int *stop, *one = pinned(1);
    OK(hipExtMallocWithFlags((void **)&stop, 4, hipDeviceMallocFinegrained));
    OK(hipMemset(stop, 0, 4));
    OK(hipDeviceSynchronize());
    until_stopped<<<1, 1, 0, b>>>(stop, d);
    *one = 1;
    OK(hipMemcpyAsync(stop, one, 4, hipMemcpyHostToDevice, a));
  }},
  {"legal-beside-persistent-kernel", "", [] {
    char *large = pinned<char>(16 << 20);
    Persistent running;
    for (int turn = 1; turn <= 20; turn++) {
      std::fill((int *)large, (int *)(large + (16 << 20)), turn);
      UP(large, BYTES);
      WAIT();
    }
    CHECK(large[(16 << 20) - 4] == 20);
  }},
  {"legal-strings", "", [] {
    char *h = pinned<char>(BYTES), line[64];
    strcpy(h, "beside a download");
    DOWN(h + 20, 200);
    snprintf(line, sizeof line, "%s", h);
    CHECK(strlen(h) == 17 && !strcmp(line, h) && !strchr(h, '!'));
  }},
  {"legal-streams-and-files", "", [] {
    int *h = pinned(), file = memfd_create("early", 0);
    std::string path = "/proc/self/fd/" + std::to_string(file);
    Persistent running;
    std::iota(h, h + N / 2, 0);
    CHECK(std::ofstream(path).write((char *)h, BYTES / 2).flush().good());
    CHECK(std::ifstream(path).read((char *)(h + N / 2), BYTES / 2).good());
    FILE *log = tmpfile();
    CHECK(!mlock(h, 64) && !setvbuf(log, pinned<char>(), _IOFBF, N) && fputs("x", log) >= 0 && !fclose(log));
    std::vector<iovec> pieces;
    for (int i = 0; i < 40; i++) pieces.push_back({h + 100 * i, 4});
    CHECK(preadv(file, pieces.data(), 40, 0) == 160 && h[3900] == 39 && h[N - 1] == N / 2 - 1);
  }},
  {"legal-signals-blocked", "", [] {
    int *done = pinned(1), *h = pinned();
    sigset_t all, now;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    fill_and_announce<false><<<1, 256, 0, a>>>(h, done, d);
    std::thread([&] { while (!LOAD(done)) {} }).join();
    sigprocmask(SIG_BLOCK, nullptr, &now);
    CHECK(sigismember(&now, SIGSEGV) && h[0] == 1);
  }},
  {"legal-signal-handler", "", [] {
    static int *h = pinned();
    static std::atomic<int> ticks;
    static char stack[32 << 10];
    stack_t alternate = {stack, 0, sizeof stack};
    struct sigaction action = {};
    action.sa_handler = [](int) { __atomic_fetch_add(h + 1, 1, __ATOMIC_RELAXED), ticks++; };
    action.sa_flags = SA_RESTART;
    sigfillset(&action.sa_mask);
    itimerval often = {{0, 2000}, {0, 2000}}, never = {};
    CHECK(!sigaltstack(&alternate, nullptr) && !sigaction(SIGALRM, &action, nullptr) && !setitimer(ITIMER_REAL, &often, nullptr));
    for (int turn = 0; turn < 200; turn++) {
      fill<<<1, 64, 0, a>>>(h + 64, turn);
      for (int i = 0; i < 10; i++) free(malloc(100 << i)), ((volatile int *)h)[2]++;
      WAIT();
    }
    setitimer(ITIMER_REAL, &never, nullptr), usleep(20000);
    CHECK(h[1] == ticks && h[2] == 2000);
  }},
  {"legal-lock-in-managed-memory", "", [] {
    struct Shared {
      std::mutex lock;
      std::condition_variable changed;
      int turn;
    } *shared = new (managed<Shared>(1)) Shared();
    Persistent running;
    auto play = [&](int side) {
      for (int i = 0; i < 50; i++) {
        std::unique_lock<std::mutex> held(shared->lock);
        shared->changed.wait(held, [&] { return shared->turn % 2 == side; });
        shared->turn++, shared->changed.notify_all();
      }
    };
    std::thread other(play, 1);
    play(0), other.join();
    CHECK(shared->turn == 100);
  }},
  {"legal-fork", "", [] {
    std::vector<int> h(N, 5);
    int *mine = pinned(), go[2];
    OK(hipHostRegister(h.data(), BYTES, 0));
    UP(h.data(), BYTES);
    Persistent running;
    CHECK(pipe(go) == 0);
    pid_t child = fork();
    if (!child) _exit(read(go[0], &h[1], 1) != 1 || h[0] != 5 || h[N - 1] != 5 || mine[0] != 0);
    WAIT();
    h[0] = 6;
    CHECK(write(go[1], "x", 1) == 1);
    succeeded(child);
    CHECK(h[1] == 5);
    STORE(running.stop, 1);
    OK(hipHostUnregister(h.data()));
    CHECK(h[0] == 6 && h[N - 1] == 5);
  }},
  {"legal-shared-mapping", "", [] {
    int file = memfd_create("early", 0), first = 0;
    CHECK(ftruncate(file, BYTES) == 0);
    int *h = (int *)mmap(nullptr, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    OK(hipHostRegister(h, BYTES, 0));
    fill<<<16, 256, 0, a>>>(d, 9);
    DOWN(h, BYTES);
    WAIT();
    CHECK(pread(file, &first, 4, 0) == 4 && first == 9);
    OK(hipHostUnregister(h));
  }},
  // MPI moves a message within a node by such a call.
  {"legal-read-by-another-process", "", [] {
    int *h = pinned(), copy = 0;
    h[0] = 7;
    Persistent running;
    iovec ours = {&copy, 4}, theirs = {h, 4};
    CHECK(process_vm_readv(getpid(), &ours, 1, &theirs, 1, 0) == 4 && copy == 7);
  }},
};

// The host fills a buffer whose upload a callback holds back, by blocking or by spinning.
static void fill_behind_gate(bool spins) {
  static std::promise<void> opened;
  static std::atomic<bool> is_open;
  int *h = pinned();
  if (spins) OK(hipStreamAddCallback(a, [](hipStream_t, hipError_t, void *) { while (!is_open) {} }, nullptr, 0));
  else OK(hipStreamAddCallback(a, [](hipStream_t, hipError_t, void *) { opened.get_future().wait(); }, nullptr, 0));
  UP(h, BYTES);
  std::fill(h, h + 64, 1);
  is_open = true, opened.set_value();
}

int main(int argc, char **argv) {
  if (argc == 1) {
    for (auto &c : cases) printf("%s:%s\n", c.name, c.finding);
    return 0;
  }
  fixed = argc > 2;
  OK(hipStreamCreateWithFlags(&a, hipStreamNonBlocking));
  OK(hipStreamCreateWithFlags(&b, hipStreamNonBlocking));
  OK(hipMalloc(&d, 2 * BYTES));
  fill<<<32, 256, 0, a>>>(d, 0);
  OK(hipDeviceSynchronize());
  if (!strcmp(argv[1], "gate")) fill_behind_gate(argc > 2);
  for (auto &c : cases)
    if (!strcmp(argv[1], c.name)) c.run();
  return hipDeviceSynchronize();
}
