// What exists before a program makes anything: agents, pools, regions, and all their attributes.
#pragma once

#include <algorithm>
#include <ranges>

#include "transcript.h"

inline Choices<hsa_agent_t> agents;
inline Choices<hsa_amd_memory_pool_t> pools;
inline Choices<hsa_region_t> regions;

template <class T, class Iterate, class... Owner> std::vector<T> list(Iterate iterate, Owner... owner)
{
    std::vector<T> all;
    iterate(owner..., [](T it, void *all) { return ((std::vector<T> *)all)->push_back(it), HSA_STATUS_SUCCESS; }, &all);
    return all;
}

inline std::string kind_of(hsa_amd_memory_pool_t pool)
{
    uint32_t flags = 0;
    hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags);
    return flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT                  ? "kernarg"
           : flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED ? "extended"
           : flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED                ? "fine"
           : flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED              ? "coarse"
                                                                                 : "group";
}

inline void discover()
{
    for (auto agent : list<hsa_agent_t>(hsa_iterate_agents)) {
        std::string name = names[agent.handle] = agents.empty() ? "cpu" : std::format("gpu{}", agents.size());
        agents.push_back({name, agent});
        for (auto pool : list<hsa_amd_memory_pool_t>(hsa_amd_agent_iterate_memory_pools, agent)) {
            pools.push_back({names[pool.handle] = name + "." + kind_of(pool), pool});
            // A region has its pool's handle.
            regions.push_back({pools.back().name, {pool.handle}});
        }
    }
}

// Each range runs past the last attribute that ROCr has.
template <class Attribute> std::vector<Attribute> numbers(std::initializer_list<std::pair<int, int>> ranges)
{
    std::vector<Attribute> all;
    for (auto [first, last] : ranges)
        for (int number = first; number <= last; number++)
            all.push_back(Attribute(number));
    return all;
}

template <class T> void answer_list(const std::string &name, const std::vector<T> &all)
{
    std::string text = "[";
    for (auto it : all)
        text += (names.contains(it.handle) ? names[it.handle] : "other") + " ";
    answer(name, text + "]");
}

inline void describe_agent(const Named<hsa_agent_t> &agent)
{
    question = agent.name;
    auto isas = list<hsa_isa_t>(hsa_agent_iterate_isas, agent.value);
    auto caches = list<hsa_cache_t>(hsa_agent_iterate_caches, agent.value);
    for (auto [index, isa] : std::views::enumerate(isas))
        names[isa.handle] = std::format("isa{}", index);
    answer_list("isas", isas);
    answer("caches", caches.size());
    answer_list("pools", list<hsa_amd_memory_pool_t>(hsa_amd_agent_iterate_memory_pools, agent.value));
    answer_list("regions", list<hsa_region_t>(hsa_agent_iterate_regions, agent.value));

    for (auto it : numbers<hsa_agent_info_t>({{0, 25}, {0x3000, 0x300d}, {0xa000, 0xa017}, {0xa107, 0xa119}}))
        ASK(hsa_agent_get_info, agent, it);
    if (CALL(hsa_amd_agent_set_async_scratch_limit, agent, 1 << 20))
        ASK(hsa_agent_get_info, Named{agent.name + " with that limit", agent.value},
            hsa_agent_info_t(HSA_AMD_AGENT_INFO_SCRATCH_LIMIT_CURRENT));
    for (auto isa : isas)
        for (auto it : numbers<hsa_isa_info_t>({{0, 1}, {5, 18}}))
            ASK(hsa_isa_get_info_alt, Named{agent.name + "." + names[isa.handle], isa}, it);
    for (auto [index, cache] : std::views::enumerate(caches))
        for (auto it : numbers<hsa_cache_info_t>({{0, 4}}))
            ASK(hsa_cache_get_info, Named{std::format("{}.cache{}", agent.name, index), cache}, it);
    for (auto &pool : pools)
        for (auto it : numbers<hsa_amd_agent_memory_pool_info_t>({{0, 3}}))
            ASK(hsa_amd_agent_memory_pool_get_info, agent, pool, it);
}

inline void describe_system()
{
    for (auto it : numbers<hsa_system_info_t>({{0, 8}, {0x200, 0x209}}))
        ASK(hsa_system_get_info, it);
    std::ranges::for_each(agents, describe_agent);
    for (auto &pool : pools)
        for (auto it : numbers<hsa_amd_memory_pool_info_t>({{0, 19}}))
            ASK(hsa_amd_memory_pool_get_info, pool, it);
    for (auto &region : regions)
        for (auto it : numbers<hsa_region_info_t>({{0, 9}, {0xa000, 0xa004}}))
            ASK(hsa_region_get_info, region, it);
}
