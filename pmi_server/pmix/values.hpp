// Owners for the PMIx library's values, and conversions between its terms and Berth's.
#pragma once

#include <pmix.h>
#include <pmix_server.h>

#include <span>

#include "pmi_server/protocol/messages.hpp"
#include "rendezvous/net/loop.hpp"

namespace berth::pmi {

using InfoSpan = std::span<const pmix_info_t>;

// Each add() copies its value.
class Infos {
  public:
    Infos() = default;
    Infos(Infos&&) = default;
    ~Infos();

    Infos& add(const char* key, const void* value, pmix_data_type_t type);
    Infos& add_text(const char* key, const std::string& text);
    Infos& add_count(const char* key, size_t count);  // As a uint32_t.
    Infos& add_size(const char* key, size_t size);
    Infos& add_flag(const char* key);
    Infos& add_bytes(const char* key, std::string_view bytes);
    Infos& add_array(const char* key, const void* items, size_t count, pmix_data_type_t type);
    Infos& add_infos(const char* key, const Infos& infos);
    // Moves the items of `other` to the end.
    Infos& append(Infos other);
    pmix_info_t& add_empty();

    pmix_info_t* data() { return items_.data(); }
    size_t size() const { return items_.size(); }
    InfoSpan span() const { return items_; }

  private:
    std::vector<pmix_info_t> items_;
};

const pmix_value_t* find_value(InfoSpan infos, std::string_view key);
bool has_flag(InfoSpan infos, std::string_view key);
std::optional<int64_t> find_number(InfoSpan infos, std::string_view key);
std::optional<std::string> find_text(InfoSpan infos, std::string_view key);
int find_timeout(InfoSpan infos);

// From an array that ends with a null pointer.
std::vector<std::string> to_strings(char* const* array);

pmix_proc_t to_proc(const std::string& name, pmix_rank_t rank);
pmix_status_t to_pmix(Status status);

// Nothing if a namespace or a rank cannot be one of Berth's.
std::optional<Group> to_group(Operation operation, std::string tag,
                              std::span<const pmix_proc_t> procs);

// In the library's encoding for `target`, or with null for this server. Empty if it cannot pack the
// type.
std::string pack(const void* items, size_t count, pmix_data_type_t type,
                 const pmix_proc_t* target = nullptr);

// What Unpacker::infos() reads.
std::string pack_infos(InfoSpan infos);

// Reads what `source`, or with null this server, has packed. `bytes` must outlive it.
class Unpacker {
  public:
    explicit Unpacker(std::string_view bytes, const pmix_proc_t* source = nullptr);

    bool get(void* items, size_t count, pmix_data_type_t type);
    // These two read a count and then so many items.
    std::optional<std::vector<pmix_proc_t>> procs();
    std::optional<Infos> infos();

  private:
    std::optional<size_t> count();

    pmix_data_buffer_t buffer_{};
    const pmix_proc_t* source_;
};

// Runs `task` on the library's thread. Several of its callbacks write to a client at once, and
// would race with that thread if they were called from another.
void on_pmix_thread(Task task);

// For the library's release callbacks: pass `keep(x)` as their argument.
void release_kept(void* kept);
void* keep(std::shared_ptr<void> value);

}  // namespace berth::pmi
