// Small programs on the layer, as in `../scenarios.rs`. Each checks its results.

#include <cassert>
#include <fstream>
#include <sstream>
#include <string>

#include "layer.hpp"

// HSA, and the kernel `fill(uint *out, uint value)` from the code object at `path`.
struct Program {
    Machine machine = {};
    hsa_executable_t executable;
    hsa_kernel_dispatch_packet_t fill = {};

    static hsa_status_t note_pool(hsa_amd_memory_pool_t pool, void *machine) {
        uint32_t flags = 0;
        hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags);
        if (flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT) static_cast<Machine *>(machine)->pool = pool;
        return HSA_STATUS_SUCCESS;
    }

    static hsa_status_t note_agent(hsa_agent_t agent, void *machine) {
        hsa_device_type_t type;
        check(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
        if (type == HSA_DEVICE_TYPE_CPU) return hsa_amd_agent_iterate_memory_pools(agent, note_pool, machine);
        static_cast<Machine *>(machine)->gpu = agent;
        return HSA_STATUS_SUCCESS;
    }

    explicit Program(const char *path) {
        check(hsa_init());
        check(hsa_iterate_agents(note_agent, &machine));
        std::ostringstream bytes;
        bytes << std::ifstream(path, std::ios::binary).rdbuf();
        std::string code = bytes.str();
        hsa_code_object_reader_t reader;
        hsa_executable_symbol_t symbol;
        check(hsa_code_object_reader_create_from_memory(code.data(), code.size(), &reader));
        check(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, nullptr, &executable));
        check(hsa_executable_load_agent_code_object(executable, machine.gpu, reader, nullptr, nullptr));
        check(hsa_executable_freeze(executable, nullptr));
        check(hsa_code_object_reader_destroy(reader));
        check(hsa_executable_get_symbol_by_name(executable, "fill.kd", &machine.gpu, &symbol));
        check(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &fill.kernel_object));
        fill.setup = fill.workgroup_size_x = fill.workgroup_size_y = fill.workgroup_size_z = 1;
        fill.grid_size_x = fill.grid_size_y = fill.grid_size_z = 1;
    }

    ~Program() {
        hsa_executable_destroy(executable);
        hsa_shut_down();
    }
};

// A layer, and a kernel to launch on it.
struct Setup {
    const Program &program;
    Layer layer;

    Setup(const Program &program, uint64_t slots, size_t signals) : program(program), layer(program.machine, slots, signals) {}

    std::optional<Ticket> fill(int stream, Block block, uint32_t value, Deadline deadline = NEVER) {
        // The hidden arguments follow the kernel's own, and may be 0.
        uint64_t arguments[34] = {uintptr_t(block.address), value};
        return layer.launch(stream, {program.fill, arguments, sizeof arguments}, deadline);
    }

    void check_and_free(Block block, uint32_t expected) {
        assert(*static_cast<uint32_t *>(block.address) == expected);
        layer.free(block);
    }

    // Fills a block, waits, and checks it.
    void round_trip(int stream, uint32_t value) {
        Block block = layer.allocate(4);
        layer.wait(*fill(stream, block, value), NEVER);
        check_and_free(block, value);
    }
};

// Runs `producer` as 0 on this thread, and as 1 on another.
template <class Producer> void on_two_threads(Producer producer) {
    std::thread other(producer, 1);
    producer(0);
    other.join();
}

// Two producers make one launch each, on a stream each.
inline void two_producers(const Program &program) {
    Setup setup(program, 1, 2);
    on_two_threads([&](int me) { setup.round_trip(me, 7 + me); });
}

// Two producers make one launch each, on one stream.
template <uint64_t SLOTS> void shared_stream(const Program &program) {
    Setup setup(program, SLOTS, SLOTS + 1);
    on_two_threads([&](int me) { setup.round_trip(0, 7 + me); });
}

// A block is freed while its kernel may still be running, and another is asked for.
inline void free_in_flight(const Program &program) {
    Setup setup(program, 1, 2);
    Block block = setup.layer.allocate(4);
    setup.fill(0, block, 1);
    setup.layer.free(block);
    setup.round_trip(1, 2);
}

// The host polls for a result.
inline void polling(const Program &program) {
    Setup setup(program, 1, 1);
    Block block = setup.layer.allocate(4);
    Ticket ticket = *setup.fill(0, block, 1);
    while (!setup.layer.is_done(ticket)) std::this_thread::yield();
    setup.check_and_free(block, 1);
}

// One stream overwrites what the other has written, with no wait on the host between them.
inline void across_streams(const Program &program) {
    Setup setup(program, 1, 4);
    Block block = setup.layer.allocate(4);
    setup.fill(0, block, 1);
    setup.layer.order(0, 1);
    setup.layer.wait(*setup.fill(1, block, 2), NEVER);
    setup.check_and_free(block, 2);
}

// Two threads order the streams in opposite ways. Each needs two of the signals.
template <size_t SIGNALS> void crossing(const Program &program) {
    Setup setup(program, 1, SIGNALS);
    on_two_threads([&](int me) { setup.layer.order(me, 1 - me); });
}

// A launch and a wait may time out, and the layer must go on working.
inline void impatience(const Program &program) {
    Setup setup(program, 1, 2);
    auto soon = [] { return Clock::now() + std::chrono::milliseconds(1); };
    Block block = setup.layer.allocate(4);
    setup.fill(0, block, 1);
    auto ticket = setup.fill(0, block, 2, soon());
    if (!ticket) ticket = setup.fill(0, block, 2);
    if (!setup.layer.wait(*ticket, soon())) setup.layer.wait(*ticket, NEVER);
    setup.check_and_free(block, 2);
    // This needs every signal.
    setup.layer.order(0, 1);
}

// Runs the scenario with this name, or with an empty one all of them. False if there is none.
inline bool run(const char *code_object, const std::string &name) {
    const std::pair<const char *, void (*)(const Program &)> scenarios[] = {
        {"two_producers", two_producers},   {"one_slot", shared_stream<1>}, {"two_slots", shared_stream<2>},
        {"free_in_flight", free_in_flight}, {"polling", polling},           {"across_streams", across_streams},
        {"crossing", crossing<4>},          {"few_signals", crossing<2>},   {"impatience", impatience},
    };
    Program program(code_object);
    bool has_run = false;
    for (auto [known, scenario] : scenarios)
        if (name.empty() || name == known) scenario(program), has_run = true;
    return has_run;
}
