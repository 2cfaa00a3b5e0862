#include "runtime/alone/address.hpp"

#include <algorithm>
#include <bit>

#include "common/text.hpp"
#include "transport/shm/own_segment.hpp"
#include "transport/tcp/tcp.hpp"
#include "transport/verbs/fabric.hpp"

namespace berth::runtime {
namespace {

using transport::tcp::Place;

// It also stands for each transport's protocol, and for the layout of a mailbox.
constexpr uint8_t kAddressVersion = 1;
constexpr size_t kCheckedBytes = sizeof(PackedAddress) - sizeof(uint16_t);
// Above the bits of Kinds.
constexpr uint8_t kHasIpv4 = 1 << 4;
constexpr uint8_t kHasIpv6 = 1 << 5;
constexpr uint16_t kMtuStep = 256;
constexpr uint16_t kLargestMtu = 4096;

// SipHash-2-4 of no bytes, with `secret` as both halves of the key.
uint64_t one_way(uint64_t secret) {
    uint64_t a = secret ^ 0x736f6d6570736575;
    uint64_t b = secret ^ 0x646f72616e646f6d;
    uint64_t c = secret ^ 0x6c7967656e657261;
    uint64_t d = secret ^ 0x7465646279746573;
    for (int round = 0; round < 6; ++round) {
        if (round == 2) c ^= 0xff;
        a += b;
        c += d;
        b = std::rotl(b, 13) ^ a;
        d = std::rotl(d, 16) ^ c;
        a = std::rotl(a, 32) + d;
        c += b;
        b = std::rotl(b, 17) ^ c;
        d = std::rotl(d, 21) ^ a;
        c = std::rotl(c, 32);
    }
    return a ^ b ^ c ^ d;
}

void put_24_bits(Writer& writer, uint32_t value) {
    writer.put(static_cast<uint16_t>(value));
    writer.put(static_cast<uint8_t>(value >> 16));
}

uint32_t get_24_bits(Reader& reader) {
    const uint32_t low = reader.get<uint16_t>();
    return low | uint32_t{reader.get<uint8_t>()} << 16;
}

size_t host_size(const Place& place) {
    return place.family == AF_INET ? sizeof(in_addr) : sizeof(in6_addr);
}

bool is_loopback(const Place& place) {
    const SocketAddress address = transport::tcp::socket_address(place);
    return place.family == AF_INET ? place.host[0] == IN_LOOPBACKNET
                                   : IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr);
}

std::string checked_bytes(const AloneAddress& address) {
    const uint8_t family = !address.place                     ? 0
                           : address.place->family == AF_INET ? kHasIpv4
                                                              : kHasIpv6;
    Writer writer;
    writer.put(kAddressVersion);
    writer.put(static_cast<uint8_t>(address.kinds.bits() | family));
    writer.put(address.secret);
    put_24_bits(writer, static_cast<uint32_t>(address.rank));
    writer.put(address.node);
    if (address.kinds.has(Kind::kShm)) {
        writer.put(address.shm_domain);
        writer.put(address.shm_segment);
    }
    if (address.kinds.has(Kind::kPsm2)) {
        writer.put(address.psm2_id);
        writer.put(address.psm2_key);
    }
    if (address.kinds.has(Kind::kVerbs)) {
        put_24_bits(writer, address.queue_pair);
        writer.put(address.lid);
        writer.put(static_cast<uint8_t>(address.mtu / kMtuStep));
        writer.put(address.gid);
    }
    if (const auto& place = address.place) {
        writer.put(place->port);
        for (const uint8_t byte : std::span(place->host).first(host_size(*place))) writer.put(byte);
    }
    return writer.take();
}

AloneAddress read_address(Reader& reader) {
    AloneAddress address;
    const auto parts = reader.get<uint8_t>();
    address.kinds = Kinds(parts & (kHasIpv4 - 1U));
    reader.get(address.secret);
    address.rank = static_cast<int>(get_24_bits(reader));
    reader.get(address.node);
    if (address.kinds.has(Kind::kShm)) {
        reader.get(address.shm_domain);
        reader.get(address.shm_segment);
    }
    if (address.kinds.has(Kind::kPsm2)) {
        reader.get(address.psm2_id);
        reader.get(address.psm2_key);
    }
    if (address.kinds.has(Kind::kVerbs)) {
        address.queue_pair = get_24_bits(reader);
        reader.get(address.lid);
        address.mtu = static_cast<uint16_t>(reader.get<uint8_t>() * kMtuStep);
        reader.get(address.gid);
    }
    if ((parts & (kHasIpv4 | kHasIpv6)) != 0) {
        Place& place = address.place.emplace(Place{});
        place.family = (parts & kHasIpv4) != 0 ? AF_INET : AF_INET6;
        reader.get(place.port);
        for (uint8_t& byte : std::span(place.host).first(host_size(place))) reader.get(byte);
    }
    return address;
}

bool is_usable(const AloneAddress& address) {
    const bool has_mtu = std::has_single_bit(address.mtu) && address.mtu <= kLargestMtu;
    return (address.place || !address.kinds.has(Kind::kTcp)) &&
           (has_mtu || !address.kinds.has(Kind::kVerbs));
}

}  // namespace

void AloneAddress::set(Kind kind, std::string_view transports_address) {
    kinds.add(kind);
    Reader reader(transports_address);
    if (kind == Kind::kShm) shm_segment = reader.get<transport::shm::SegmentName>().number;
    if (kind == Kind::kPsm2) reader.get(psm2_id);
    if (kind == Kind::kVerbs) {
        const auto verbs = reader.get<transport::verbs::Address>();
        std::tie(queue_pair, lid, mtu, gid) =
            std::tie(verbs.queue_pair, verbs.lid, verbs.mtu, verbs.gid);
    }
}

std::string AloneAddress::get(Kind kind) const {
    if (!kinds.has(kind)) return {};
    if (kind == Kind::kShm) return encode(transport::shm::SegmentName{shm_segment, secret});
    if (kind == Kind::kPsm2) return encode(psm2_id);
    if (kind == Kind::kTcp) return place ? encode(transport::tcp::Address{{}, *place}) : "";
    return encode(
        transport::verbs::Address{.queue_pair = queue_pair, .lid = lid, .mtu = mtu, .gid = gid});
}

uint16_t checksum(std::string_view bytes) {
    uint16_t sum = 0xffff;
    for (const char byte : bytes) {
        auto top = static_cast<uint8_t>(sum >> 8 ^ static_cast<uint8_t>(byte));
        top ^= top >> 4;
        sum = static_cast<uint16_t>(sum << 8 ^ top << 12 ^ top << 5 ^ top);
    }
    return sum;
}

uint16_t node_hash(std::string_view host_name) {
    return checksum(host_name.substr(0, host_name.find('.')));
}

PackedAddress pack(AloneAddress address) {
    std::string bytes = checked_bytes(address);
    if (bytes.size() > kCheckedBytes) {
        address.place.reset();
        address.kinds.remove(Kind::kTcp);
        bytes = checked_bytes(address);
    }
    bytes.resize(kCheckedBytes);
    bytes += encode(checksum(bytes));
    PackedAddress packed;
    std::ranges::copy(bytes, packed.begin());
    return packed;
}

FaultOr<AloneAddress> unpack(std::string_view bytes) {
    if (bytes.size() != sizeof(PackedAddress)) {
        return fault(Code::kInvalid, "an address has {} bytes, and this has {}",
                     sizeof(PackedAddress), bytes.size());
    }
    Reader reader(bytes.substr(0, kCheckedBytes));
    const bool is_whole = bytes.substr(kCheckedBytes) == encode(checksum(reader.rest()));
    if (const auto version = reader.get<uint8_t>(); is_whole && version != kAddressVersion) {
        return fault(Code::kInvalid,
                     "the address is from a libberth of protocol {}, and this one speaks {}",
                     version, kAddressVersion);
    }
    const AloneAddress address = read_address(reader);
    if (is_whole && reader.ok() && view(pack(address)) == bytes && is_usable(address))
        return address;
    return fault(Code::kInvalid, "the address is damaged, or is not one of libberth's");
}

AloneAddress contact_of(const AloneAddress& address) {
    return {.secret = one_way(address.secret),
            .rank = address.rank,
            .node = address.node,
            .place = address.place};
}

std::optional<Kind> route_between(const AloneAddress& one, const AloneAddress& other) {
    const Kinds both = one.kinds & other.kinds;
    const bool same_node = one.node == other.node;
    if (both.has(Kind::kShm) && same_node && one.shm_domain == other.shm_domain) return Kind::kShm;
    // Within a node libpsm2 has a shared memory of its own, which has the same bounds as ours.
    const bool walled = same_node && (one.kinds.has(Kind::kShm) || other.kinds.has(Kind::kShm)) &&
                        one.place && other.place && one.place->host == other.place->host;
    if (both.has(Kind::kPsm2) && one.psm2_key == other.psm2_key && !walled) return Kind::kPsm2;
    if (both.has(Kind::kVerbs) && (one.lid == 0) == (other.lid == 0)) return Kind::kVerbs;
    if (both.has(Kind::kTcp) && one.place && other.place &&
        (same_node || !(is_loopback(*one.place) || is_loopback(*other.place)))) {
        return Kind::kTcp;
    }
    return std::nullopt;
}

}  // namespace berth::runtime
