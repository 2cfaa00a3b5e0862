// The variables with which a user steers libberth.
#pragma once

#include <bit>
#include <optional>
#include <string>

#include "common/environment.hpp"
#include "transport/endpoint.hpp"

namespace berth::runtime {

using transport::Code;
using transport::Fault;
using transport::fault;
using transport::fault_errno;
using transport::FaultOr;
using transport::Kind;

class Kinds {
  public:
    constexpr Kinds() = default;
    constexpr explicit Kinds(uint32_t bits) : bits_(bits) {}
    constexpr Kinds(std::initializer_list<Kind> kinds) {
        for (const Kind kind : kinds) add(kind);
    }

    constexpr void add(Kind kind) { bits_ |= 1U << static_cast<int>(kind); }
    constexpr void remove(Kind kind) { bits_ &= ~(1U << static_cast<int>(kind)); }
    bool has(Kind kind) const { return (bits_ >> static_cast<int>(kind) & 1) != 0; }
    bool empty() const { return bits_ == 0; }
    uint32_t bits() const { return bits_; }
    Kinds operator&(Kinds other) const { return Kinds(bits_ & other.bits_); }
    bool operator==(const Kinds&) const = default;

    // The fastest. There must be one.
    Kind best() const { return static_cast<Kind>(std::countr_zero(bits_)); }
    // Such as "shm,psm2".
    std::string names() const;
    // Nothing unless it is such a list, of one or more.
    static std::optional<Kinds> parse(std::string_view text);

  private:
    uint32_t bits_ = 0;
};

inline constexpr Kinds kNetworks{Kind::kPsm2, Kind::kVerbs, Kind::kTcp};

struct RuntimeSettings {
    std::optional<Kinds> transports;          // BERTH_TRANSPORTS
    std::optional<transport::Idling> idling;  // BERTH_IDLE
    std::chrono::milliseconds stall{60'000};  // BERTH_STALL_SECONDS
    std::optional<int> qps;                   // BERTH_QPS
    std::optional<int> endpoint_qps;          // BERTH_ENDPOINT_QPS
    bool single_copy = true;                  // BERTH_SHM_SINGLE_COPY
    std::string tcp_interface;                // BERTH_TCP_INTERFACE
    std::string verbs_device;                 // BERTH_VERBS_DEVICE
    bool quiet = false;                       // BERTH_QUIET
    std::string stall_advice;                 // Empty outside a job of Slurm's.
};

// kInvalid names the variable and what it may be. An empty variable counts as unset.
FaultOr<RuntimeSettings> settings_from(const Environment& environment);

}  // namespace berth::runtime
