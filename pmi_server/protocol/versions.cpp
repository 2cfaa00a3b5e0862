#include "pmi_server/protocol/versions.hpp"

namespace berth::pmi {
namespace {

constexpr uint16_t kUnversionedHelloType = 73;
constexpr uint16_t kHelloType = 97;

// Not a Layout's own encoding, so that a field which is added there stays within its step.
std::string write_layout(const Layout& layout, uint32_t version) {
    Writer writer;
    writer.put(layout.name);
    writer.put(static_cast<uint32_t>(layout.members.size()));
    for (const Member& member : layout.members) {
        writer.put(member.node);
        writer.put(member.runs);
        if (version == 2) writer.put(std::vector<std::string>());
    }
    writer.put(layout.app_sizes);
    writer.put(layout.universe);
    return writer.take();
}

std::optional<Layout> read_layout(std::string_view bytes, uint32_t version) {
    Reader reader(bytes);
    Layout layout;
    reader.get(layout.name);
    for (auto left = reader.get<uint32_t>(); left > 0 && reader.ok(); --left) {
        Member& member = layout.members.emplace_back();
        reader.get(member.node);
        reader.get(member.runs);
        if (version == 2) reader.get<std::vector<std::string>>();
    }
    reader.get(layout.app_sizes);
    reader.get(layout.universe);
    if (!reader.ok() || !reader.rest().empty() || !layout.index_ranks()) return std::nullopt;
    return layout;
}

// Nothing for any other message.
std::optional<Query> get_in(uint16_t type, std::string_view content) {
    if (type != Query::kType) return std::nullopt;
    const auto query = decode<Query>(content);
    return query && query->subject == Query::Subject::data ? std::optional(*query) : std::nullopt;
}

}  // namespace

Message write_hello(const PeerHello& hello) {
    const Header header{{hello.step, kHub}};
    const std::string layout = write_layout(hello.layout, hello.version);
    if (hello.version < kFirstStatedVersion)
        return {kUnversionedHelloType, encode(header) + layout};
    return {kHelloType, encode(header, hello.version) + layout};
}

std::optional<PeerHello> read_hello(const Message& message) {
    Reader reader(message.body);
    const StepId step = reader.get<Header>().from.step;
    std::vector<uint32_t> candidates;
    if (message.type == kUnversionedHelloType) candidates = {1, 2};
    if (message.type == kHelloType) {
        const auto stated = reader.get<uint32_t>();
        if (stated >= kFirstStatedVersion && stated <= kPeerVersion) candidates = {stated};
    }
    if (!reader.ok()) return std::nullopt;
    // Read in the wrong version, a layout does not both fill the message and hold each rank once.
    for (const uint32_t version : candidates) {
        if (auto layout = read_layout(reader.rest(), version))
            return PeerHello{version, step, std::move(*layout)};
    }
    return std::nullopt;
}

bool Translator::may_send(const Message& message) {
    if (version_ > 1) return true;
    Reader reader(message.body);
    const auto header = reader.get<Header>();
    if (get_in(message.type, reader.rest())) open_gets_.emplace(header.from, header.ticket);
    return message.type != Signal::kType && message.type != ListTasks::kType;
}

std::optional<Message> Translator::translate(const Message& message) {
    if (version_ > 1) return std::nullopt;
    Reader reader(message.body);
    const auto header = reader.get<Header>();
    if (auto get = get_in(message.type, reader.rest())) {
        get->subject = Query::Subject::plain_data;
        return Message{Query::kType, encode(header, *get)};
    }
    if (message.type != Reply::kType || open_gets_.erase({header.to, header.ticket}) == 0)
        return std::nullopt;
    auto reply = decode<Reply>(reader.rest());
    if (!reply || !reply->ok()) return std::nullopt;
    // The rank's grant is in the data already.
    reply->bytes = encode(RankData{.committed = std::move(reply->bytes)});
    return Message{Reply::kType, encode(header, *reply)};
}

}  // namespace berth::pmi
