// Work that one thread or callback waits for, and another depends on. `threads NAME` makes a mistake, and
// `threads NAME fixed` is its legal twin. With no argument it lists the cases.
#include <semaphore.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

#include "check.h"

constexpr int N = 256;
static bool fixed;
static hipStream_t left, right;
static int *a, *out;

__global__ void put(int *to) { to[threadIdx.x] = 1; }
__global__ void get(const int *from, int *to) { to[threadIdx.x] = from[threadIdx.x] + 1; }
#define PUT(stream, to) put<<<1, N, 0, stream>>>(to)
#define GET(stream, from) get<<<1, N, 0, stream>>>(from, out)

static void produce() {
  PUT(left, a);  // told-by-an-atomic
  OK(hipStreamSynchronize(left));
}

// Another thread produces, and calls `after`. This one calls `wait`, and consumes.
static void hand_over(std::function<void()> after, std::function<void()> wait) {
  OK(hipDeviceSynchronize());
  std::thread producer([&] { produce(), after(); });
  wait();
  GET(right, a);
  producer.join();
}

static void call_back(hipStream_t stream, std::function<void()> &function) {
  auto run = [](hipStream_t, hipError_t, void *it) { (*(std::function<void()> *)it)(); };
  OK(hipStreamAddCallback(stream, run, &function, 0));
}

static struct Condition {
  std::mutex mutex;
  std::condition_variable changed;
  bool is_set = false;
  void set() {
    std::lock_guard<std::mutex> held(mutex);
    is_set = true, changed.notify_one();
  }
  void wait() {
    std::unique_lock<std::mutex> held(mutex);
    changed.wait(held, [&] { return is_set; });
    is_set = false;
  }
} condition;
static std::atomic<bool> flag;

static const struct { const char *name, *finding; void (*run)(); } cases[] = {
    {"share-scratch", "error:missing-dependency", [] {
       static std::mutex mutex;
       auto work = [](hipStream_t stream, int pause) {
         usleep(pause);
         std::unique_lock<std::mutex> held(mutex, std::defer_lock);
         if (fixed) held.lock();
         PUT(stream, a);  // share-scratch
         OK(hipStreamSynchronize(stream));
       };
       std::thread one(work, left, 0), other(work, right, 5000);
       one.join(), other.join();
     }},
    {"started-before-the-wait", "error:missing-dependency", [] {
       PUT(left, a);  // started-before-the-wait
       if (fixed) OK(hipStreamSynchronize(left));
       std::thread consumer([] { usleep(5000), GET(right, a); });
       OK(hipStreamSynchronize(left));
       consumer.join();
     }},
    {"read-after-a-long-sleep", "error:host-access-in-flight", [] {
       static int *result;
       OK(hipHostMalloc(&result, N * sizeof(int)));
       PUT(left, result);
       std::thread reader([] {
         fixed ? condition.wait() : void(sleep(1));
         CHECK(*(volatile int *)result == 1);  // read-after-a-long-sleep
       });
       OK(hipStreamSynchronize(left));
       condition.set(), reader.join();
     }},
    // Run by cases.toml, since it cannot be fully checked.
    {"read-behind-an-atomic", nullptr, [] {
       static int *result;
       OK(hipHostMalloc(&result, N * sizeof(int)));
       PUT(left, result);
       std::thread reader([] {
         while (!flag) {}
         CHECK(*result == 1);
       });
       OK(hipStreamSynchronize(left));
       flag = true, reader.join();
     }},
    {"behind-a-logging-callback", "error:missing-dependency", [] {
       static std::function<void()> log = [] { if (fixed) condition.set(); };
       PUT(left, a);  // behind-a-logging-callback
       call_back(left, log);
       usleep(5000);
       if (fixed) condition.wait();
       GET(right, a);
     }},
    {"told-by-an-atomic", "warning:missing-dependency", [] {
       hand_over([] { fixed ? condition.set() : flag.store(true); },
                 [] { if (fixed) condition.wait(); else while (!flag) usleep(100); });
     }},
    {"told-by-a-callbacks-atomic", "warning:missing-dependency", [] {
       static std::promise<void> promise;
       static std::function<void()> tell = [] { fixed ? promise.set_value() : flag.store(true); };
       PUT(left, a);  // told-by-a-callbacks-atomic
       call_back(left, tell);
       if (fixed) promise.get_future().wait();
       while (!fixed && !flag) {}
       GET(right, a);
     }},
    {"legal-hand-overs", "", [] {
       sem_t semaphore;
       sem_init(&semaphore, 0, 0);
       hand_over([&] { sem_post(&semaphore); }, [&] { sem_wait(&semaphore); });

       int ends[2];
       char message;
       CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
       hand_over([&] { send(ends[0], "!", 1, 0); }, [&] { recv(ends[1], &message, 1, 0); });

       pthread_barrier_t barrier;
       pthread_barrier_init(&barrier, nullptr, 2);
       hand_over([&] { pthread_barrier_wait(&barrier); }, [&] { pthread_barrier_wait(&barrier); });

       pthread_spinlock_t spin;
       pthread_spin_init(&spin, PTHREAD_PROCESS_PRIVATE);
       auto swap = [&](bool value) {
         pthread_spin_lock(&spin);
         bool old = flag.exchange(value);
         return pthread_spin_unlock(&spin), old;
       };
       hand_over([&] { swap(true); }, [&] { while (!swap(false)) usleep(100); });

       static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
       auto look = [] {
         pthread_rwlock_rdlock(&lock);
         bool seen = flag;
         return pthread_rwlock_unlock(&lock), seen;
       };
       hand_over([] { pthread_rwlock_wrlock(&lock), flag = true, pthread_rwlock_unlock(&lock); },
                 [&] { while (!look()) usleep(100); });

       OK(hipDeviceSynchronize());
       std::once_flag once;
       std::thread other([&] { std::call_once(once, produce), put<<<1, N, 0, left>>>(a + N); });
       usleep(1000), std::call_once(once, produce), GET(right, a);
       other.join();

       OK(hipDeviceSynchronize());
       std::thread([] { produce(), pthread_exit(nullptr); }).join();
       GET(right, a);
     }},
    {"legal-relay-through-a-thread-that-makes-no-call", "", [] {
       static Condition second;
       std::thread relay([] { condition.wait(), second.set(); });
       hand_over([] { condition.set(); }, [] { second.wait(); });
       relay.join();
     }},
    {"legal-threads-one-after-another", "", [] {
       for (int turn = 0; turn < 1100; turn++)
         std::thread([stream = turn % 2 ? left : right] {
           PUT(stream, a);
           OK(hipStreamSynchronize(stream));
         }).join();
     }},
};

int main(int argc, char **argv) {
  if (argc == 1) {
    for (auto &c : cases)
      if (c.finding) printf("%s:%s\n", c.name, c.finding);
    return 0;
  }
  fixed = argc > 2;
  for (int **buffer : {&a, &out}) OK(hipMalloc(buffer, 2 * N * sizeof(int)));
  for (hipStream_t *stream : {&left, &right}) OK(hipStreamCreateWithFlags(stream, hipStreamNonBlocking));
  for (auto &c : cases)
    if (!strcmp(argv[1], c.name)) c.run();
  OK(hipDeviceSynchronize());
}
