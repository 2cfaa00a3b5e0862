// The kinds of value that options and policy keys take. An error says what was expected.
#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>

#include "common/text.hpp"

namespace berth {

template <class Field>
Result<> read_count(Field& field, std::string_view text, int least, int most) {
    const auto count = parse_number<int>(text);
    if (!count || *count < least || *count > most) {
        return fail("expected a whole number from {} to {}", least, most);
    }
    field = int{*count};
    return {};
}

template <class T, class Field>
Result<> read_choice(Field& field, std::string_view text,
                     std::initializer_list<std::pair<const char*, T>> choices) {
    std::vector<std::string> names;
    for (const auto& [name, value] : choices) {
        if (lower_case(text) == name) {
            field = value;
            return {};
        }
        names.emplace_back(name);
    }
    return fail("expected {}", join(names, " or "));
}

template <class Field>
Result<> read_yes_no(Field& field, std::string_view text) {
    return read_choice<bool>(field, text, {{"yes", true}, {"no", false}});
}

// An HFI has at most 160 contexts, and the largest HCAs have 16 million queue pairs.
inline constexpr int kMaxContexts = 65535;
inline constexpr int kMaxQps = 1 << 28;

}  // namespace berth
