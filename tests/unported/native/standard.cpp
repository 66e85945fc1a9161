// Two threads on C++'s standard library, and its atomics for the litmus tests.

#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

extern "C" bool cpp_mutexes(bool is_right) {
    std::recursive_mutex outer;
    std::mutex inner;
    int count = 0;
    std::thread other([&] {
        std::lock_guard first(outer), again(outer);
        std::lock_guard second(inner);
        count++;
    });
    if (is_right) {
        std::scoped_lock both(inner, outer);
        count++;
    } else {
        std::lock_guard first(inner);
        std::lock_guard inverted(outer);
        count++;
    }
    other.join();
    return count == 2;
}

extern "C" bool cpp_shared_pointer(bool is_right) {
    std::atomic<int> returned = 0;
    auto lease = std::shared_ptr<int>(new int, [&](int *slot) { returned += is_right, delete slot; });
    auto let_go = [&](std::shared_ptr<int> own) { returned += !is_right && own.use_count() == 1; };
    std::thread other(let_go, lease);
    let_go(std::move(lease));
    other.join();
    return returned == 1;
}

extern "C" bool cpp_static_and_future() {
    auto first = [] {
        static std::vector<int> table = {7};
        return table[0];
    };
    auto theirs = std::async(std::launch::async, first);
    int ours = first();
    return ours + theirs.get() == 14;
}

using Word = std::atomic<uint64_t>;

extern "C" uint64_t cpp_load(Word *word, int order) { return word->load(std::memory_order(order)); }
extern "C" void cpp_store(Word *word, uint64_t value, int order) { word->store(value, std::memory_order(order)); }
extern "C" uint64_t cpp_swap(Word *word, uint64_t value, int order) { return word->exchange(value, std::memory_order(order)); }
extern "C" void cpp_fence(int order) { std::atomic_thread_fence(std::memory_order(order)); }

extern "C" uint64_t cpp_compare_and_swap(Word *word, uint64_t expected, uint64_t value, int order) {
    word->compare_exchange_strong(expected, value, std::memory_order(order));
    return expected;
}
