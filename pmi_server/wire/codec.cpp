#include "pmi_server/wire/codec.hpp"

#include <algorithm>

#include "common/text.hpp"

namespace berth::pmi {
namespace {

constexpr size_t kLengthDigits = 6;

std::string excerpt(std::string_view text) {
    constexpr size_t kShown = 120;
    return "'" + printable(text.substr(0, kShown)) + (text.size() > kShown ? "...'" : "'");
}

Result<Field> split_pair(std::string_view pair) {
    const size_t equals = pair.find('=');
    if (equals == 0 || equals == std::string_view::npos) {
        return fail("{} is not a key=value pair", excerpt(pair));
    }
    return Field{std::string(pair.substr(0, equals)), std::string(pair.substr(equals + 1))};
}

Result<std::optional<WireRequest>> name_request(Fields fields, std::string_view message) {
    WireRequest request{.fields = std::move(fields)};
    request.command = request.text("cmd");
    if (request.command.empty()) return fail("{} has no cmd", excerpt(message));
    return request;
}

// A value or a message may hold blanks, and so runs to the end of the line. A put's value that
// comes before the key cannot.
Result<std::optional<WireRequest>> parse_line(std::string_view line) {
    Fields fields;
    bool has_key = false;
    for (size_t at = line.find_first_not_of(" \t"); at != std::string_view::npos;) {
        const std::string_view rest = line.substr(at);
        const bool to_the_end = (has_key && rest.starts_with("value=")) ||
                                rest.starts_with("message=") || rest.starts_with("error_msg=");
        const std::string_view pair = to_the_end ? rest : rest.substr(0, rest.find_first_of(" \t"));
        auto field = split_pair(pair);
        if (!field) return pass_on(field);
        has_key = has_key || field->key == "key";
        fields.push_back(std::move(*field));
        at = line.find_first_not_of(" \t", at + pair.size());
    }
    return name_request(std::move(fields), line);
}

Result<std::optional<WireRequest>> parse_frame(std::string_view frame) {
    Fields fields;
    std::string pair;
    for (size_t at = 0; at < frame.size(); ++at) {
        if (frame[at] != ';') {
            pair += frame[at];
        } else if (frame.substr(at).starts_with(";;")) {
            pair += frame[at++];
        } else {
            auto field = split_pair(std::exchange(pair, {}));
            if (!field) return pass_on(field);
            fields.push_back(std::move(*field));
        }
    }
    if (!trim(pair).empty()) return fail("{} lacks its closing ';'", excerpt(pair));
    return name_request(std::move(fields), frame);
}

}  // namespace

std::optional<std::string> WireRequest::find(std::string_view key) const {
    const auto found = std::find_if(fields.begin(), fields.end(),
                                    [key](const Field& field) { return field.key == key; });
    return found == fields.end() ? std::nullopt : std::optional(found->value);
}

void Decoder::feed(std::string_view bytes) {
    buffer_.erase(0, std::exchange(start_, 0));
    buffer_ += bytes;
}

Result<std::optional<WireRequest>> Decoder::next(Dialect dialect) {
    return dialect == Dialect::pmi1 ? next_lines() : next_frame();
}

Result<std::optional<WireRequest>> Decoder::next_lines() {
    for (;;) {
        const std::string_view rest = std::string_view(buffer_).substr(start_);
        const size_t length = std::min(rest.find('\n', searched_), rest.size());
        if (spawn_bytes_ + length > kMaxWireMessage) {
            return fail("{} is longer than the limit of {} bytes", excerpt(rest), kMaxWireMessage);
        }
        searched_ = length;
        if (length == rest.size()) return std::nullopt;
        searched_ = 0;
        start_ += length + 1;

        const std::string_view line = rest.substr(0, length);
        if (trim(line).empty()) continue;
        if (!spawn_ && trim(line) != "mcmd=spawn") return parse_line(line);
        if (!spawn_) {
            spawn_ = WireRequest{"spawn"};
        } else if (trim(line) == "endcmd") {
            spawn_bytes_ = 0;
            return std::exchange(spawn_, std::nullopt);
        } else {
            auto field = split_pair(line.substr(line.find_first_not_of(' ')));
            if (!field) return pass_on(field);
            spawn_->fields.push_back(std::move(*field));
            spawn_bytes_ += length;
        }
    }
}

Result<std::optional<WireRequest>> Decoder::next_frame() {
    const std::string_view rest = std::string_view(buffer_).substr(start_);
    if (rest.size() < kLengthDigits) return std::nullopt;
    const auto length = parse_number<size_t>(trim(rest.substr(0, kLengthDigits)));
    if (!length) return fail("{} does not start with a length", excerpt(rest));
    if (rest.size() < kLengthDigits + *length) return std::nullopt;
    start_ += kLengthDigits + *length;
    return parse_frame(rest.substr(kLengthDigits, *length));
}

std::string format_message(Dialect dialect, std::string_view command, const Fields& fields) {
    std::string text = "cmd=" + std::string(command);
    if (dialect == Dialect::pmi1) {
        for (const auto& [key, value] : fields) text += fmt::format(" {}={}", key, value);
        return text + "\n";
    }
    for (const auto& [key, value] : fields) {
        text += ";" + key + "=";
        for (const char letter : value) text.append(letter == ';' ? 2 : 1, letter);
    }
    return fmt::format("{:<{}}{};", text.size() + 1, kLengthDigits, text);
}

}  // namespace berth::pmi
