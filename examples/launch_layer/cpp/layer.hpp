// The launch layer of `../layer`, in C++ on HSA's own functions: two streams, a kernarg ring for each,
// a pool of signals, a caching allocator, and a reaper thread that takes back what finished work has used.
//
// It takes nothing from doorbell.

#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

using Clock = std::chrono::steady_clock;
using Deadline = std::optional<Clock::time_point>;
using Lock = std::unique_lock<std::mutex>;
using Signals = std::vector<hsa_signal_t>;

inline constexpr Deadline NEVER;

inline void check(hsa_status_t status) {
    const char *text = "HSA has failed";
    if (status == HSA_STATUS_SUCCESS) return;
    hsa_status_string(status, &text);
    throw std::runtime_error(text);
}

// Waits on `changed` until what the lock guards `is_ready`. False at the deadline.
template <class Ready> bool wait_until(std::condition_variable &changed, Lock &lock, Deadline deadline, Ready is_ready) {
    while (!is_ready()) {
        if (!deadline) changed.wait(lock);
        else if (changed.wait_until(lock, *deadline) == std::cv_status::timeout) return is_ready();
    }
    return true;
}

// A GPU, and a pool of the host's that can hold kernel arguments.
struct Machine {
    hsa_agent_t gpu;
    hsa_amd_memory_pool_t pool;

    void *allocate(size_t size) const {
        void *memory;
        check(hsa_amd_memory_pool_allocate(pool, size, 0, &memory));
        check(hsa_amd_agents_allow_access(1, &gpu, nullptr, memory));
        return memory;
    }
};

struct Block {
    void *address;
    size_t size;
};

// Blocks of memory, which are kept when freed, since the runtime is slow to allocate.
class Allocator {
    Machine machine;
    std::mutex mutex;
    // No work uses these.
    std::multimap<size_t, void *> cached;

  public:
    explicit Allocator(Machine machine) : machine(machine) {}

    ~Allocator() {
        for (auto [size, address] : cached) hsa_amd_memory_pool_free(address);
    }

    Block take(size_t size) {
        Lock lock(mutex);
        if (auto found = cached.extract(size)) return {found.mapped(), size};
        lock.unlock();
        return {machine.allocate(size), size};
    }

    void give(Block block) {
        Lock lock(mutex);
        cached.emplace(block.size, block.address);
    }
};

// A fixed number of completion signals, since the driver has few.
class SignalPool {
    std::mutex mutex;
    std::condition_variable given;
    // No packet names these.
    Signals idle;

  public:
    explicit SignalPool(size_t count) : idle(count) {
        for (auto &signal : idle) check(hsa_signal_create(0, 0, nullptr, &signal));
    }

    ~SignalPool() {
        for (auto signal : idle) hsa_signal_destroy(signal);
    }

    // Signals that are at 1, or none at the deadline. They come all at once, or two takers could each wait with half.
    Signals take(size_t count, Deadline deadline) {
        Lock lock(mutex);
        if (!wait_until(given, lock, deadline, [&] { return idle.size() >= count; })) return {};
        Signals taken(idle.begin(), idle.begin() + count);
        idle.erase(idle.begin(), idle.begin() + count);
        lock.unlock();
        // Publishing a packet releases this store.
        for (auto signal : taken) hsa_signal_silent_store_relaxed(signal, 1);
        return taken;
    }

    void give(const Signals &signals) {
        Lock lock(mutex);
        idle.insert(idle.end(), signals.begin(), signals.end());
        lock.unlock();
        given.notify_all();
    }
};

// A kernel, and what to run it on. The layer fills in the packet's header, arguments and signal.
struct Launch {
    hsa_kernel_dispatch_packet_t packet;
    const void *arguments;
    size_t size;
};

// A queue whose work runs in order. Launches count from 0, and launch `n` has kernarg slot `n % slots`.
class Stream {
    static constexpr size_t SLOT_BYTES = 512;

    hsa_queue_t *queue;
    char *kernargs;
    uint64_t slots, launched = 0;
    std::mutex mutex;
    std::condition_variable changed;
    // How many launches are done. It changes only under the lock, but can be read without it.
    std::atomic<uint64_t> retired = 0;
    std::atomic<hsa_status_t> status = HSA_STATUS_SUCCESS;

    static void on_error(hsa_status_t status, hsa_queue_t *, void *stream) { static_cast<Stream *>(stream)->status = status; }

  public:
    Stream(Machine machine, uint64_t slots) : kernargs((char *)machine.allocate(slots * SLOT_BYTES)), slots(slots) {
        check(hsa_queue_create(machine.gpu, 64, HSA_QUEUE_TYPE_MULTI, on_error, this, UINT32_MAX, UINT32_MAX, &queue));
    }

    ~Stream() {
        hsa_queue_destroy(queue);
        hsa_amd_memory_pool_free(kernargs);
    }

    // The right to add to the stream, which one thread has at a time.
    Lock turn() { return Lock(mutex); }

    // A turn in which the next launch's slot is free, or none at the deadline.
    Lock turn_with_slot(Deadline deadline) {
        Lock lock(mutex);
        auto has_slot = [&] { return launched - retired.load(std::memory_order_acquire) < slots; };
        return wait_until(changed, lock, deadline, has_slot) ? std::move(lock) : Lock();
    }

    // Queues a kernel and returns its number. The turn must be from `turn_with_slot`.
    uint64_t dispatch(const Lock &turn, Launch launch, hsa_signal_t done) {
        uint64_t number = launched++;
        launch.packet.kernarg_address = memcpy(kernargs + number % slots * SLOT_BYTES, launch.arguments, launch.size);
        launch.packet.completion_signal = done;
        submit(turn, HSA_PACKET_TYPE_KERNEL_DISPATCH, launch.packet);
        return number;
    }

    template <class Packet> void submit(const Lock &, hsa_packet_type_t type, const Packet &packet) {
        uint64_t id = hsa_queue_add_write_index_relaxed(queue, 1);
        while (id - hsa_queue_load_read_index_scacquire(queue) >= queue->size) std::this_thread::yield();
        auto slot = reinterpret_cast<uint32_t *>(static_cast<Packet *>(queue->base_address) + id % queue->size);
        uint32_t words[16];
        memcpy(words, &packet, sizeof words);
        memcpy(slot + 1, words + 1, sizeof words - sizeof *words);
        uint32_t header = type | 1 << HSA_PACKET_HEADER_BARRIER |
                          HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
                          HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
        __atomic_store_n(slot, words[0] | header, __ATOMIC_RELEASE);
        hsa_signal_store_screlease(queue->doorbell_signal, id);
    }

    // Acquire pairs with `retire`, which passes on what the kernel wrote.
    bool has_retired(uint64_t number) { return retired.load(std::memory_order_acquire) > number; }

    bool wait_until_retired(uint64_t number, Deadline deadline) {
        Lock lock(mutex);
        return wait_until(changed, lock, deadline, [&] { return has_retired(number); });
    }

    // The oldest launch is done.
    void retire() {
        // Without the lock, a waiter could look, miss the notification, and then sleep.
        Lock turn(mutex);
        retired.fetch_add(1, std::memory_order_release);
        turn.unlock();
        changed.notify_all();
    }

    // Throws if the queue has failed.
    void check_status() { check(status); }
};

// A launch that can be waited for.
struct Ticket {
    int stream;
    uint64_t number;
};

// Any number of threads may use it at once. Its destructor waits for all its work. A queue that fails ends the process.
class Layer {
    // Jobs are done in order, so each comes after all the work that was queued before it. Work is
    // done when the last of its signals is 0. A job with nothing in it stops the reaper.
    struct Job {
        Signals signals;
        Stream *launched_on = nullptr;
        std::optional<Block> freed = {};
    };

    Stream streams[2];
    SignalPool signals;
    Allocator allocator;
    std::mutex mutex;
    std::condition_variable sent;
    std::deque<Job> jobs;
    std::thread reaper;

    void send(Job job) {
        Lock lock(mutex);
        jobs.push_back(std::move(job));
        sent.notify_one();
    }

    Job receive() {
        Lock lock(mutex);
        sent.wait(lock, [&] { return !jobs.empty(); });
        Job job = std::move(jobs.front());
        jobs.pop_front();
        return job;
    }

    // A queue that fails leaves its signals as they are, so the reaper asks after it every second.
    void wait_for(hsa_signal_t done) {
        uint64_t second;
        check(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &second));
        while (hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_LT, 1, second, HSA_WAIT_STATE_BLOCKED) >= 1)
            for (auto &stream : streams) stream.check_status();
    }

    void reap() {
        for (Job job = receive(); job.freed || !job.signals.empty(); job = receive()) {
            if (job.freed) {
                allocator.give(*job.freed);
                continue;
            }
            wait_for(job.signals.back());
            if (job.launched_on) job.launched_on->retire();
            signals.give(job.signals);
        }
    }

  public:
    // Each stream may have `slots` launches in flight. A launch takes one of the `signals`, and an `order` two.
    Layer(Machine machine, uint64_t slots, size_t signals)
        : streams{{machine, slots}, {machine, slots}}, signals(signals), allocator(machine), reaper([this] { reap(); }) {}

    ~Layer() {
        send({});
        reaper.join();
    }

    // Memory that the host and the GPU can both reach.
    Block allocate(size_t size) { return allocator.take(size); }

    // Lets `block` be used again, once all the work that has been launched so far is done.
    void free(Block block) { send({{}, nullptr, block}); }

    // Queues a kernel behind the earlier work of `stream`. If there is no room by `deadline`, nothing has changed.
    std::optional<Ticket> launch(int stream, const Launch &launch, Deadline deadline) {
        Signals taken = signals.take(1, deadline);
        if (taken.empty()) return {};
        Lock turn = streams[stream].turn_with_slot(deadline);
        if (!turn) {
            signals.give(taken);
            return {};
        }
        uint64_t number = streams[stream].dispatch(turn, launch, taken[0]);
        // The reaper frees slots in the order that it hears of them, so it must hear in this turn.
        send({taken, &streams[stream]});
        return Ticket{stream, number};
    }

    // Makes the later work of stream `then` wait for the work that is now in stream `first`.
    void order(int first, int then) {
        Signals taken = signals.take(2, NEVER);
        hsa_barrier_and_packet_t marker = {}, gate = {};
        marker.completion_signal = taken[0];
        gate.dep_signal[0] = taken[0];
        gate.completion_signal = taken[1];
        streams[first].submit(streams[first].turn(), HSA_PACKET_TYPE_BARRIER_AND, marker);
        streams[then].submit(streams[then].turn(), HSA_PACKET_TYPE_BARRIER_AND, gate);
        send({taken});
    }

    // Blocks until the launch is done, and the host may use its memory. False at the deadline.
    bool wait(Ticket ticket, Deadline deadline) { return streams[ticket.stream].wait_until_retired(ticket.number, deadline); }

    // Whether `wait` would succeed at once.
    bool is_done(Ticket ticket) { return streams[ticket.stream].has_retired(ticket.number); }
};
