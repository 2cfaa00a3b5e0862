// The framing and syntax of PMI-1 and PMI-2, with no I/O.
//
// PMI-1 is lines of blank-separated key=value pairs, except for a spawn, which has a pair on each
// line from "mcmd=spawn" to "endcmd". PMI-2 is a six-character length and then key=value; pairs, in
// which ";;" stands for ";".
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/result.hpp"

namespace berth::pmi {

// PMI-2's length field cannot say more. Real messages are about a thousandth of it.
inline constexpr size_t kMaxWireMessage = 999'999;

enum class Dialect { pmi1, pmi2 };

struct Field {
    std::string key, value;
    bool operator==(const Field&) const = default;
};
using Fields = std::vector<Field>;

struct WireRequest {
    std::string command;
    Fields fields;  // In order, since a spawn repeats its keys.

    std::optional<std::string> find(std::string_view key) const;
    std::string text(std::string_view key) const { return find(key).value_or(""); }
};

class Decoder {
  public:
    void feed(std::string_view bytes);

    // The next whole request, if there is one. After a failure the connection must be dropped.
    Result<std::optional<WireRequest>> next(Dialect dialect);

  private:
    Result<std::optional<WireRequest>> next_lines();
    Result<std::optional<WireRequest>> next_frame();

    std::string buffer_;
    size_t start_ = 0;                  // What lies before it has been consumed.
    size_t searched_ = 0;               // So many bytes from start_ hold no newline.
    std::optional<WireRequest> spawn_;  // A PMI-1 spawn whose end is still to come.
    size_t spawn_bytes_ = 0;
};

std::string format_message(Dialect dialect, std::string_view command, const Fields& fields);

}  // namespace berth::pmi
