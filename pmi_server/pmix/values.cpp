#include "pmi_server/pmix/values.hpp"

#include <algorithm>

namespace berth::pmi {

Infos::~Infos() {
    for (pmix_info_t& info : items_) PMIx_Value_destruct(&info.value);
}

pmix_info_t& Infos::add_empty() {
    return items_.emplace_back();
}

Infos& Infos::add(const char* key, const void* value, pmix_data_type_t type) {
    PMIx_Info_load(&add_empty(), key, value, type);
    return *this;
}

Infos& Infos::add_text(const char* key, const std::string& text) {
    return add(key, text.c_str(), PMIX_STRING);
}

Infos& Infos::add_count(const char* key, size_t count) {
    const auto narrow = static_cast<uint32_t>(count);
    return add(key, &narrow, PMIX_UINT32);
}

Infos& Infos::add_size(const char* key, size_t size) {
    return add(key, &size, PMIX_SIZE);
}

Infos& Infos::add_flag(const char* key) {
    const bool set = true;
    return add(key, &set, PMIX_BOOL);
}

Infos& Infos::add_bytes(const char* key, std::string_view bytes) {
    const pmix_byte_object_t object{const_cast<char*>(bytes.data()), bytes.size()};
    return add(key, &object, PMIX_BYTE_OBJECT);
}

Infos& Infos::add_array(const char* key, const void* items, size_t count, pmix_data_type_t type) {
    const pmix_data_array_t array{type, count, const_cast<void*>(items)};
    return add(key, &array, PMIX_DATA_ARRAY);
}

Infos& Infos::add_infos(const char* key, const Infos& infos) {
    return add_array(key, infos.items_.data(), infos.size(), PMIX_INFO);
}

Infos& Infos::append(Infos other) {
    items_.insert(items_.end(), other.items_.begin(), other.items_.end());
    other.items_.clear();
    return *this;
}

const pmix_value_t* find_value(InfoSpan infos, std::string_view key) {
    const auto found = std::find_if(infos.begin(), infos.end(),
                                    [key](const pmix_info_t& info) { return info.key == key; });
    return found == infos.end() ? nullptr : &found->value;
}

bool has_flag(InfoSpan infos, std::string_view key) {
    const pmix_value_t* value = find_value(infos, key);
    return value != nullptr &&
           (value->type == PMIX_UNDEF || (value->type == PMIX_BOOL && value->data.flag));
}

std::optional<int64_t> find_number(InfoSpan infos, std::string_view key) {
    const pmix_value_t* value = find_value(infos, key);
    switch (value == nullptr ? PMIX_UNDEF : value->type) {
        case PMIX_UINT8:
        case PMIX_PERSIST:
        case PMIX_DATA_RANGE:
            return value->data.uint8;
        case PMIX_INT:
        case PMIX_INT32:
        case PMIX_STATUS:
            return value->data.int32;
        case PMIX_UINT:
        case PMIX_UINT32:
            return value->data.uint32;
        case PMIX_INT64:
        case PMIX_UINT64:
            return value->data.int64;
        case PMIX_SIZE:
            return value->data.size;
        default:
            return std::nullopt;
    }
}

std::optional<std::string> find_text(InfoSpan infos, std::string_view key) {
    const pmix_value_t* value = find_value(infos, key);
    if (value == nullptr || value->type != PMIX_STRING || value->data.string == nullptr) {
        return std::nullopt;
    }
    return value->data.string;
}

int find_timeout(InfoSpan infos) {
    return static_cast<int>(
        std::clamp<int64_t>(find_number(infos, PMIX_TIMEOUT).value_or(0), 0, INT_MAX));
}

std::vector<std::string> to_strings(char* const* array) {
    std::vector<std::string> strings;
    for (; array != nullptr && *array != nullptr; ++array) strings.emplace_back(*array);
    return strings;
}

pmix_proc_t to_proc(const std::string& name, pmix_rank_t rank) {
    pmix_proc_t proc{.rank = rank};
    name.copy(proc.nspace, PMIX_MAX_NSLEN);
    return proc;
}

pmix_status_t to_pmix(Status status) {
    static const std::map<Status, pmix_status_t> codes = {
        {Status::ok, PMIX_SUCCESS},
        {Status::not_found, PMIX_ERR_NOT_FOUND},
        {Status::exists, PMIX_ERR_DUPLICATE_KEY},
        {Status::timeout, PMIX_ERR_TIMEOUT},
        {Status::peer_ended, PMIX_ERR_UNREACH},
        {Status::unreachable, PMIX_ERR_UNREACH},
        {Status::too_large, PMIX_ERR_OUT_OF_RESOURCE},
        {Status::invalid, PMIX_ERR_BAD_PARAM},
        {Status::no_room, PMIX_ERR_OUT_OF_RESOURCE},
        {Status::not_started, PMIX_ERR_JOB_FAILED_TO_LAUNCH},
    };
    return codes.contains(status) ? codes.at(status) : PMIX_ERROR;
}

std::optional<Group> to_group(Operation operation, std::string tag,
                              std::span<const pmix_proc_t> procs) {
    Group group{operation, std::move(tag)};
    std::map<StepId, std::vector<int>> listed;
    for (const pmix_proc_t& proc : procs) {
        const auto step = step_of_namespace(proc.nspace);
        if (!step || (proc.rank != PMIX_RANK_WILDCARD && proc.rank >= kMaxRanks))
            return std::nullopt;
        if (proc.rank == PMIX_RANK_WILDCARD) {
            group.ranks[*step] = RankSet::all();
        } else {
            listed[*step].push_back(static_cast<int>(proc.rank));
        }
    }
    for (auto& [step, ranks] : listed) group.ranks.emplace(step, RankSet::of(std::move(ranks)));
    return group;
}

std::string pack(const void* items, size_t count, pmix_data_type_t type,
                 const pmix_proc_t* target) {
    pmix_data_buffer_t buffer{};
    const pmix_status_t status = PMIx_Data_pack(target, &buffer, const_cast<void*>(items),
                                                static_cast<int32_t>(count), type);
    const std::unique_ptr<char, decltype(&std::free)> owned(buffer.base_ptr, std::free);
    return status == PMIX_SUCCESS ? std::string(owned.get(), buffer.bytes_used) : "";
}

std::string pack_infos(InfoSpan infos) {
    const size_t count = infos.size();
    return pack(&count, 1, PMIX_SIZE) + (count == 0 ? "" : pack(infos.data(), count, PMIX_INFO));
}

Unpacker::Unpacker(std::string_view bytes, const pmix_proc_t* source) : source_(source) {
    buffer_.base_ptr = buffer_.unpack_ptr = const_cast<char*>(bytes.data());
    buffer_.pack_ptr = buffer_.base_ptr + bytes.size();
    buffer_.bytes_allocated = buffer_.bytes_used = bytes.size();
}

bool Unpacker::get(void* items, size_t count, pmix_data_type_t type) {
    auto wanted = static_cast<int32_t>(count);
    return count == 0 || PMIx_Data_unpack(source_, &buffer_, items, &wanted, type) == PMIX_SUCCESS;
}

std::optional<size_t> Unpacker::count() {
    size_t count = 0;
    if (!get(&count, 1, PMIX_SIZE) || count > buffer_.bytes_used) return std::nullopt;
    return count;
}

std::optional<std::vector<pmix_proc_t>> Unpacker::procs() {
    const auto size = count();
    std::vector<pmix_proc_t> procs(size.value_or(0));
    if (!size || !get(procs.data(), *size, PMIX_PROC)) return std::nullopt;
    return procs;
}

std::optional<Infos> Unpacker::infos() {
    const auto size = count();
    Infos infos;
    while (infos.size() < size.value_or(0)) infos.add_empty();
    if (!size || !get(infos.data(), *size, PMIX_INFO)) return std::nullopt;
    return infos;
}

// The library has no call for this. Deregistering nobody does nothing but call back from there.
void on_pmix_thread(Task task) {
    const pmix_proc_t nobody = to_proc("nobody", 0);
    const auto run = [](pmix_status_t, void* given) {
        (*std::unique_ptr<Task>(static_cast<Task*>(given)))();
    };
    PMIx_server_deregister_client(&nobody, run, new Task(std::move(task)));
}

void* keep(std::shared_ptr<void> value) {
    return new std::shared_ptr<void>(std::move(value));
}

void release_kept(void* kept) {
    delete static_cast<std::shared_ptr<void>*>(kept);
}

}  // namespace berth::pmi
