// Prints a transcript of HSA calls, for compare.py. Usage: calls CODE_OBJECT [SEED STEPS]
// With no seed it asks for every attribute. With one it makes random calls, right and wrong.
// It makes none that ROCr leaves undefined, such as with a stale handle, since those have no answer to compare.
#include <fstream>
#include <random>
#include <utility>

#include "system.h"

static std::mt19937_64 generator;
static std::string code;
const size_t PAGE = 4096, BLOCK = 2 << 20;

static bool one_in(int count) { return generator() % count == 0; }
template <class T> T pick(const std::vector<T> &all) { return all[generator() % all.size()]; }
template <class T> T pick(std::initializer_list<T> all) { return pick(std::vector(all)); }

// Now and then a null handle.
template <class T> Named<T> or_null(const Choices<T> &all)
{
    return all.empty() || one_in(12) ? Named<T>{"null", {}} : pick(all);
}

// Now and then nowhere to put an output.
template <class T> Named<T *> out(T &place) { return one_in(16) ? Named<T *>{"null", nullptr} : Named<T *>{"_", &place}; }

template <class T> void forget(Choices<T> &all, const Named<T> &gone)
{
    std::erase_if(all, [&](auto &it) { return memcmp(&it.value, &gone.value, sizeof(T)) == 0; });
}

// Any of the agents, in their order.
static Named<std::vector<hsa_agent_t>> some_agents()
{
    Named<std::vector<hsa_agent_t>> some{"[", {}};
    for (auto &agent : agents)
        if (one_in(2)) {
            some.name += agent.name + " ";
            some.value.push_back(agent.value);
        }
    some.name += "]";
    return some;
}

static Named<hsa_agent_t *> pointer_to(Named<std::vector<hsa_agent_t>> &some) { return {some.name, some.value.data()}; }

static Choices<char *> allocations, locks, reservations;
static std::map<char *, size_t> sizes;
alignas(PAGE) static char host[4][2 * PAGE];

static void keep(Choices<char *> &all, const std::string &name, void *start, size_t size)
{
    all.push_back({std::format("{} of {}", name, size), (char *)start});
    sizes[(char *)start] = size;
}

static Named<char *> inside(const Named<char *> &start, size_t offset)
{
    return offset ? Named{std::format("{} +{}", start.name, offset), start.value + offset} : start;
}

static void describe_pointer(const Named<char *> &start, size_t offset)
{
    hsa_amd_pointer_info_t info{.size = sizeof info};
    uint32_t count = 0;
    hsa_agent_t *reaching = nullptr;
    if (!CALL(hsa_amd_pointer_info, inside(start, offset), &info, &malloc, &count, &reaching))
        return;
    answer("type", info.type);
    if (info.type == HSA_EXT_POINTER_TYPE_UNKNOWN)
        return;
    auto place = [&](void *address) {
        size_t from_start = (char *)address - start.value;
        return !address ? "null" : from_start < sizes[start.value] ? std::format("start +{}", from_start) : "elsewhere";
    };
    answer("size", info.size);
    answer("agentBaseAddress", place(info.agentBaseAddress));
    answer("hostBaseAddress", place(info.hostBaseAddress));
    answer("sizeInBytes", info.sizeInBytes);
    answer("userData", uint64_t(info.userData));
    answer("agentOwner", info.agentOwner.handle);
    answer("global_flags", info.global_flags);
    answer("registered", info.registered);
    std::vector sorted(reaching, reaching + count);
    std::ranges::sort(sorted, {}, [](auto it) { return names[it.handle]; });
    answer_list("accessible", sorted);
}

static void on_free(void *, void *calls) { ++*(int *)calls; }

static void allocation_step()
{
    static int frees_seen;
    void *made;
    size_t size = pick<size_t>({0, 4, PAGE, 5000, BLOCK, BLOCK + PAGE, size_t(1) << 50});
    int choice = generator() % (allocations.empty() ? 2 : 10);
    if (choice == 0) {
        auto pool = or_null(pools);
        if (CHANGE(hsa_amd_memory_pool_allocate, pool, size, 0, out(made)))
            keep(allocations, pool.name, made, size);
        return;
    } else if (choice == 1) {
        auto region = or_null(regions);
        if (CHANGE(hsa_memory_allocate, region, size, out(made)))
            keep(allocations, "region " + region.name, made, size);
        return;
    }
    auto start = pick(allocations);
    size_t offset = one_in(4) ? sizes[start.value] - 1 : 0;
    auto pointer = one_in(12) ? Named<char *>{"null", nullptr} : inside(start, offset);
    switch (choice) {
    case 2:
        if (CHANGE(hsa_amd_memory_pool_free, pointer)) {
            forget(allocations, pointer);
            answer("callbacks", std::exchange(frees_seen, 0));
        }
        return;
    case 3: {
        auto some = some_agents();
        CHANGE(hsa_amd_agents_allow_access, some.value.size(), pointer_to(some), nullptr, pointer);
        return;
    }
    case 4:
        CHANGE(hsa_amd_pointer_info_set_userdata, offset ? start : pointer, Named{"data", (void *)uint64_t(step)});
        return;
    case 5:
        if (one_in(2))
            CHANGE(hsa_amd_register_deallocation_callback, pointer, &on_free, &frees_seen);
        else
            CHANGE(hsa_amd_deregister_deallocation_callback, pointer, &on_free);
        return;
    case 6:
        CALL(hsa_amd_memory_fill, pointer, 7, pick<size_t>({0, 1}));
        return;
    case 7: {
        bool can;
        auto agent = or_null(agents);
        auto from = or_null(pools), to = or_null(pools);
        CALL(hsa_memory_assign_agent, pointer, agent, hsa_access_permission_t(generator() % 4));
        CALL(hsa_amd_memory_pool_can_migrate, from, to, out(can));
        CALL(hsa_memory_register, pointer, size);
        return;
    }
    default:
        describe_pointer(start, offset);
    }
}

static void lock_step()
{
    size_t index = generator() % std::size(host), size = pick<size_t>({0, 100, PAGE + 8});
    Named<char *> start{std::format("host{}", index), host[index] + 16};
    auto some = some_agents();
    auto pool = or_null(pools);
    void *made;
    // ROCr locks nothing for the CPU alone, and then aborts at the unlock.
    if (some.name == "[cpu ]")
        return;
    auto held = std::ranges::find(locks, start.value, &Named<char *>::value);
    if (held == locks.end()) {
        int count = some.value.size();
        if (one_in(4))
            describe_pointer(start, 0);
        else if (one_in(2) ? CHANGE(hsa_amd_memory_lock, start, size, pointer_to(some), count, &made)
                           : CHANGE(hsa_amd_memory_lock_to_pool, start, size, pointer_to(some), count, pool, 0, &made))
            keep(locks, "locked " + start.name, start.value, size);
    } else if (!one_in(3)) {
        describe_pointer(*held, pick<size_t>({0, 8}));
    } else if (CHANGE(hsa_amd_memory_unlock, *held)) {
        locks.erase(held);
    }
}

static void virtual_memory_step()
{
    static Choices<hsa_amd_vmem_alloc_handle_t> backings;
    // A call with the size and the address of an earlier one is more likely to get somewhere.
    size_t size = one_in(60) ? 100 : pick<size_t>({0, BLOCK, BLOCK, BLOCK, BLOCK, BLOCK, 2 * BLOCK, 2 * BLOCK});
    size_t offset = pick<size_t>({0, 0, BLOCK});
    void *made;
    hsa_amd_vmem_alloc_handle_t backing;
    int choice = reservations.empty() ? 0 : backings.empty() ? 1 : generator() % 14;
    if (choice == 0) {
        // HIP makes managed memory of an unregistered one, and maps nothing there.
        if (!one_in(3)) {
            if (CHANGE(hsa_amd_vmem_address_reserve, &made, size, 0, 0))
                keep(reservations, "reservation", made, size);
        } else if (CALL(hsa_amd_vmem_address_reserve, &made, BLOCK, 0, HSA_AMD_VMEM_ADDRESS_NO_REGISTER)) {
            sizes[(char *)made] = BLOCK;
            describe_pointer({"unregistered", (char *)made}, offset / 2);
            CALL(hsa_amd_vmem_address_free, made, BLOCK);
        }
        return;
    } else if (choice == 1) {
        auto pool = or_null(pools);
        if (CHANGE(hsa_amd_vmem_handle_create, pool, size, pick({MEMORY_TYPE_NONE, MEMORY_TYPE_PINNED}), 0, &backing))
            backings.push_back({std::format("{} of {}", pool.name, size), backing});
        return;
    }
    auto start = one_in(3) ? pick(reservations) : reservations[0];
    offset = offset < sizes[start.value] ? offset : 0;
    auto pointer = inside(start, offset);
    auto held = pick(backings);
    auto agent = pick(agents);
    auto permission = pick({HSA_ACCESS_PERMISSION_NONE, HSA_ACCESS_PERMISSION_RO, HSA_ACCESS_PERMISSION_RW});
    switch (choice) {
    case 2:
        if (CHANGE(hsa_amd_vmem_address_free, pointer, size))
            forget(reservations, pointer);
        return;
    case 3:
        if (CHANGE(hsa_amd_vmem_handle_release, held))
            forget(backings, held);
        return;
    case 4 ... 6:
        CHANGE(hsa_amd_vmem_map, pointer, size, 0, held, 0);
        return;
    case 7:
        CHANGE(hsa_amd_vmem_unmap, pointer, size);
        return;
    case 8 ... 9: {
        hsa_amd_memory_access_desc_t grant{permission, agent.value};
        CHANGE(hsa_amd_vmem_set_access, pointer, size, Named{std::format("{} {}", agent.name, int(permission)), &grant}, 1);
        return;
    }
    case 10:
        if (CALL(hsa_amd_vmem_get_access, inside(pointer, one_in(3) * 8), &permission, agent))
            answer("permission", permission);
        return;
    case 11: {
        hsa_amd_memory_pool_t pool;
        hsa_amd_memory_type_t type;
        if (CALL(hsa_amd_vmem_get_alloc_properties_from_handle, held, &pool, &type)) {
            answer("pool", pool.handle);
            answer("type", type);
        }
        if (CALL(hsa_amd_vmem_retain_alloc_handle, &backing, inside(pointer, one_in(3) * 8)))
            hsa_amd_vmem_handle_release(backing);
        return;
    }
    default:
        describe_pointer(start, offset);
    }
}

static Choices<hsa_signal_t> signals;

static void signal_step()
{
    int64_t operand = pick<int64_t>({-1, 0, 1, 2, INT64_MAX});
    auto some = some_agents();
    if (signals.empty() || one_in(4)) {
        hsa_signal_t made;
        uint64_t attributes = pick<uint64_t>({0, HSA_AMD_SIGNAL_AMD_GPU_ONLY, HSA_AMD_SIGNAL_IPC});
        if (CHANGE(hsa_amd_signal_create, operand, some.value.size(), pointer_to(some), attributes, out(made)))
            signals.push_back({std::format("signal {} for {}", attributes, some.name), made});
        return;
    }
    auto signal = pick(signals);
    auto condition = hsa_signal_condition_t(generator() % 4);
    question = signal.name;
    switch (generator() % 6) {
    case 0:
        if (CHANGE(hsa_signal_destroy, signal))
            forget(signals, signal);
        return;
    case 1:
        pick({hsa_signal_store_screlease, hsa_signal_add_scacq_screl, hsa_signal_subtract_relaxed,
              hsa_signal_and_relaxed, hsa_signal_or_screlease, hsa_signal_xor_scacquire})(signal.value, operand);
        return answer("load", hsa_signal_load_scacquire(signal.value));
    case 2:
        return answer("cas", hsa_signal_cas_scacq_screl(signal.value, operand, 1));
    case 3:
        return answer("wait", hsa_signal_wait_scacquire(signal.value, condition, operand, 0, HSA_WAIT_STATE_ACTIVE));
    case 4: {
        volatile hsa_signal_value_t *value;
        if (CALL(hsa_amd_signal_value_pointer, signal, out(value)))
            answer("value", *value);
        return;
    }
    default: {
        hsa_signal_group_t group;
        uint32_t count = generator() % 2;
        if (CALL(hsa_signal_group_create, count, &signal.value, some.value.size(), pointer_to(some), &group))
            CALL(hsa_signal_group_destroy, Named{"group", group});
    }
    }
}

static void queue_step()
{
    static Choices<hsa_queue_t *> queues;
    if (queues.empty() || (queues.size() < 4 && one_in(3))) {
        hsa_queue_t *made;
        auto agent = or_null(agents);
        uint32_t size = pick<uint32_t>({0, 1, 32, 64, 64, 100, 1024, 1 << 17, 1 << 18}), type = generator() % 4;
        if (!CHANGE(hsa_queue_create, agent, size, type, nullptr, nullptr, UINT32_MAX, UINT32_MAX, out(made)))
            return;
        queues.push_back({std::format("queue {} of type {}", step, type), made});
        answer("type", made->type);
        answer("features", made->features);
        answer("size", made->size);
        return;
    }
    auto queue = or_null(queues);
    auto get_mask = [](auto queue, auto bits, void *mask) { return hsa_amd_queue_cu_get_mask(queue, bits, (uint32_t *)mask); };
    uint32_t mask[8] = {pick<uint32_t>({0, 5, UINT32_MAX}), 3}, bits = pick<uint32_t>({0, 8, 32, 64, 256});
    switch (generator() % 6) {
    case 0:
        // Those who ask for a cooperative queue share one, and each destroys it once.
        if (CHANGE(hsa_queue_destroy, queue))
            queues.erase(std::ranges::find(queues, queue.name, &Named<hsa_queue_t *>::name));
        return;
    case 1:
        CHANGE(hsa_amd_queue_cu_set_mask, queue, bits, Named{std::format("{:#x}", mask[0]), mask});
        return;
    case 2:
        ask("hsa_amd_queue_cu_get_mask", get_mask, queue, bits);
        return;
    case 3:
        CALL(hsa_amd_queue_set_priority, queue, hsa_amd_queue_priority_t(generator() % 4));
        return;
    case 4:
        CALL(hsa_amd_profiling_set_profiler_enabled, queue, generator() % 2);
        return;
    default:
        if (queue.value)
            ASK(hsa_amd_queue_get_info, queue, pick({HSA_AMD_QUEUE_INFO_AGENT, hsa_queue_info_attribute_t(-1)}));
    }
}

static void executable_step()
{
    static Choices<hsa_executable_t> executables;
    if (executables.empty() || one_in(12)) {
        hsa_executable_t made;
        auto profile = hsa_profile_t(pick({0, 0, 1, 1, 2}));
        auto rounding = hsa_default_float_rounding_mode_t(generator() % 4);
        if (CHANGE(hsa_executable_create_alt, profile, rounding, nullptr, out(made)))
            executables.push_back({std::format("executable {}", step), made});
        return;
    }
    auto executable = one_in(3) ? or_null(executables) : executables[0];
    auto agent = one_in(3) ? pick(agents) : agents[1];
    auto name = pick({"scale.kd", "scale.kd", "scale", "tally", "tally", "absent"});
    switch (generator() % 12) {
    case 0:
        if (CHANGE(hsa_executable_destroy, executable))
            forget(executables, executable);
        return;
    case 1 ... 3: {
        // Readers are never destroyed, since one must outlive what was loaded from it.
        hsa_code_object_reader_t reader;
        auto bytes = one_in(6) ? Named{"junk", code.data() + 1} : Named{"code", code.data()};
        if (CALL(hsa_code_object_reader_create_from_memory, bytes, one_in(12) ? 0 : code.size(), &reader))
            CHANGE(hsa_executable_load_agent_code_object, executable, agent, Named{bytes.name, reader}, nullptr, nullptr);
        return;
    }
    case 4:
        CHANGE(hsa_executable_freeze, executable, nullptr);
        return;
    case 5:
        ASK(hsa_executable_get_info, executable, hsa_executable_info_t(generator() % 5));
        return;
    case 6:
        CHANGE(hsa_executable_agent_global_variable_define, executable, agent, Named{"outside", "outside"}, &host);
        return;
    default: {
        hsa_executable_symbol_t symbol;
        if (!CALL(hsa_executable_get_symbol_by_name, executable, Named{name, name}, Named{agent.name, &agent.value}, &symbol))
            return;
        bool is_kernel = strstr(name, ".kd");
        auto address = is_kernel ? HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT : HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS;
        uint64_t value = 0;
        if (CALL(hsa_executable_symbol_get_info, Named{name, symbol}, address, &value))
            answer("is null", value == 0);
        auto of_its_kind = is_kernel ? std::pair(11, 15) : std::pair(6, 10);
        for (auto it : numbers<hsa_executable_symbol_info_t>({{0, 5}, of_its_kind, {17, 17}, {20, 20}}))
            ASK(hsa_executable_symbol_get_info, Named{name, symbol}, it);
    }
    }
}

int main(int count, char **words)
{
    if (hsa_init() != HSA_STATUS_SUCCESS)
        return 1;
    std::ifstream file(words[1]);
    code.assign(std::istreambuf_iterator<char>(file), {});
    discover();
    if (count == 2) {
        describe_system();
    } else {
        // Each seed keeps to two families of calls, so that their objects get a history.
        generator.seed(atoi(words[2]));
        auto all = {allocation_step, lock_step, virtual_memory_step, signal_step, queue_step, executable_step};
        auto families = {all.begin()[atoi(words[2]) % all.size()], pick(all)};
        for (step = 1; step <= atoi(words[3]); step++)
            pick(families)();
    }
    question = "the run";
    answer("end", "reached");
}
