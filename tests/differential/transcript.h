// Makes HSA calls, and prints each with its answers in words that hold no address or handle.
// A line is a step's number, `call` or `change`, a question and its answer, with tabs between.
#pragma once

#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#include <cstdio>
#include <cstring>
#include <format>
#include <map>
#include <string>
#include <vector>

// An argument, with its name in the transcript.
template <class T> struct Named {
    std::string name;
    T value;
};
template <class T> using Choices = std::vector<Named<T>>;

template <class T> T value_of(const T &plain) { return plain; }
template <class T> T value_of(const Named<T> &named) { return named.value; }
template <class T> std::string name_of(const Named<T> &named) { return named.name; }
template <class T> std::string name_of(const T &plain)
{
    if constexpr (std::is_null_pointer_v<T>)
        return "null";
    else if constexpr (std::is_pointer_v<T>)
        return "_";
    else
        return std::format("{:#x}", uint64_t(plain));
}

inline int step;
inline std::string question;
// The name of each handle and address that an answer may hold.
inline std::map<uint64_t, std::string> names;

template <class Function, class... Arguments>
bool make(const char *kind, const char *name, Function function, const Arguments &...arguments)
{
    std::string list;
    ((list += (list.empty() ? "" : ", ") + name_of(arguments)), ...);
    question = std::format("{}({})", name, list);
    // The question is out first, in case the call crashes.
    printf("%d\t%s\t%s\t", step, kind, question.c_str());
    fflush(stdout);
    hsa_status_t status = function(value_of(arguments)...);
    const char *text = "unknown:";
    hsa_status_string(status, &text);
    std::string word(text, strcspn(text, ":"));
    puts(word.substr(word.starts_with("HSA_STATUS_ERROR_") ? 17 : word.starts_with("HSA_STATUS_") ? 11 : 0).c_str());
    return status == HSA_STATUS_SUCCESS;
}

// Both say whether it succeeded. Later calls depend on whether a CHANGE did.
#define CALL(function, ...) make("call", #function, function, __VA_ARGS__)
#define CHANGE(function, ...) make("change", #function, function, __VA_ARGS__)

// One of the outputs of the latest call.
inline void answer(const std::string &field, const std::string &text)
{
    printf("%d\tcall\t%s.%s\t%s\n", step, question.c_str(), field.c_str(), text.c_str());
}

inline void answer(const std::string &field, uint64_t word)
{
    answer(field, names.contains(word) ? names[word] : std::format("{:#x}", word));
}

// Asks for an attribute. The answer shows how many bytes were written too, since a caller has room for no more.
template <class Function, class... Arguments> void ask(const char *name, Function function, const Arguments &...arguments)
{
    const unsigned char UNTOUCHED = 0xcc;
    alignas(8) unsigned char bytes[256];
    memset(bytes, UNTOUCHED, sizeof bytes);
    if (!make("call", name, function, arguments..., (void *)bytes))
        return;
    // A link's three flags are followed by a byte of padding, which neither side has to write.
    if (std::string_view(name) == "hsa_amd_agent_memory_pool_get_info" && bytes[20] != UNTOUCHED)
        bytes[19] = 0;
    size_t size = sizeof bytes;
    while (size > 0 && bytes[size - 1] == UNTOUCHED)
        size--;
    std::string text = std::format("{} bytes:", size);
    while (size > 1 && bytes[size - 1] == 0)
        size--;
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, std::min<size_t>(8, size - at));
        text += " " + (names.contains(word) ? names[word] : std::format("{:#x}", word));
    }
    answer("value", text);
}
#define ASK(function, ...) ask(#function, function, __VA_ARGS__)
