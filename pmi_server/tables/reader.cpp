// berth_tables.so, which is preloaded into the ranks of a large step. Its PMIx_Get answers from a
// value table where it can, and passes every other call on. It needs only the C library.
#include <dlfcn.h>
#include <pmix.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "common/fd_passing.hpp"
#include "pmi_server/tables/format.hpp"

namespace berth::pmi::table {
namespace {

using Get = decltype(&PMIx_Get);

// A table costs the agent a look at every rank, so a rank that gets from a few neighbours asks for
// none: only one that has got a key from this part of the step.
constexpr size_t kRanksPerGet = 64;

struct Key {
    std::array<char, kMaxKeyBytes + 1> name;
    size_t gets;  // That the library has answered, since there last was a table.
    const char* table;
    size_t table_bytes;
    bool refused;
};

// Set as the program loads.
sockaddr_un agent{AF_UNIX, {}};
pmix_nspace_t step;
size_t step_size;

// Only ever tried, so no caller waits here for another thread, or for one that a fork left behind.
pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
std::array<Key, kMaxTables> keys;

// The library keeps all of a rank's values once it has fetched one. It goes on answering for that
// rank, since its value may be older than a table's, and no get may go back in time.
std::array<std::atomic<bool>, kMaxRanks> fetched;

[[gnu::constructor]] void load() {
    const auto text_of = [](const char* name) {
        const char* value = std::getenv(name);
        return value != nullptr ? value : "";
    };
    // The programs that this one starts have not been checked. The plugin or a task prolog may have
    // added other libraries after this one.
    const char* preloads = text_of("LD_PRELOAD");
    const size_t first = std::strcspn(preloads, ": ");
    Dl_info self{};
    if (preloads[first] == '\0') {
        ::unsetenv("LD_PRELOAD");
    } else if (::dladdr(&agent, &self) != 0 && std::strncmp(preloads, self.dli_fname, first) == 0) {
        ::setenv("LD_PRELOAD", preloads + first + 1, 1);
    }
    ::unsetenv("APPTAINERENV_LD_PRELOAD");
    std::snprintf(agent.sun_path, sizeof agent.sun_path, "%s/%s", text_of("PMIX_SERVER_TMPDIR"),
                  kSocketName);
    std::snprintf(step, sizeof step, "%s", text_of("PMIX_NAMESPACE"));
    step_size = std::strtoul(text_of("PMI_SIZE"), nullptr, 10);
    if (step_size > kMaxRanks) step_size = 0;
}

// The handle is kept, so that the library outlives the pointer to its function.
Get get_seen_by(const char* library) {
    void* handle = ::dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    return handle != nullptr ? reinterpret_cast<Get>(::dlsym(handle, "PMIx_Get")) : nullptr;
}

Get get_seen_from(const void* code) {
    Dl_info object{};
    return code != nullptr && ::dladdr(code, &object) != 0 ? get_seen_by(object.dli_fname)
                                                           : nullptr;
}

// What the caller would have been bound to. A plug-in may see a library that the program does not.
Get real_get(const void* caller) {
    static std::atomic<Get> found;
    if (found == nullptr) {
        Get get = get_seen_from(::dlsym(RTLD_NEXT, "PMIx_Get"));
        if (get == nullptr) get = get_seen_from(caller);
        if (get == nullptr || get == &PMIx_Get) get = get_seen_by("libpmix.so.2");
        ::dlerror();  // The program should not find the search's errors.
        found = get;
    }
    return found;
}

// A time-out means nothing for a value that is there. Any other directive is the library's.
bool may_be_in_a_table(const pmix_proc_t* owner, const char* key, const pmix_info_t* directives,
                       size_t count) {
    return owner != nullptr && key != nullptr && owner->rank < step_size && *key != '\0' &&
           std::strncmp(key, "pmix", 4) != 0 && std::strlen(key) <= kMaxKeyBytes &&
           std::strncmp(owner->nspace, step, sizeof step) == 0 &&
           (count == 0 || (count == 1 && directives != nullptr &&
                           std::strcmp(directives->key, PMIX_TIMEOUT) == 0));
}

// The key's place, or else a free one, or else null.
Key* place_of(const char* name) {
    for (Key& key : keys) {
        if (key.name[0] == '\0' || std::strcmp(key.name.data(), name) == 0) return &key;
    }
    return nullptr;
}

Fd ask_agent(Key& key) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return {};
    const Fd ours(ends[0]), sender(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    iovec request{key.name.data(), std::strlen(key.name.data())};
    // If that fails, the end of `ours` is the answer.
    send_with_fds(sender.get(), {&request, 1}, {Fd(ends[1]).get(), -1}, 0, &agent);
    char nothing = 0;
    iovec reply{&nothing, 1};
    return std::move(receive_with_fds(ours.get(), {&reply, 1}, 1).fds[0]);
}

void map_table(Key& key) {
    const Fd file = ask_agent(key);
    struct stat status {};
    const size_t bytes = ::fstat(file.get(), &status) == 0 ? status.st_size : 0;
    void* table = bytes >= offset_of_entry(step_size)
                      ? ::mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file.get(), 0)
                      : MAP_FAILED;
    key.refused = table == MAP_FAILED;
    if (key.refused) return;
    key.table = static_cast<const char*>(table);
    key.table_bytes = bytes;
}

// Null if the table does not have it. The caller frees it as it would the library's.
pmix_value_t* read_value(Key& key, pmix_rank_t rank) {
    if (key.table == nullptr) return nullptr;
    if (reinterpret_cast<const volatile Header*>(key.table)->version != kVersion) {
        ::munmap(const_cast<char*>(key.table), key.table_bytes);
        key = {key.name};
        return nullptr;
    }
    const auto* entry = reinterpret_cast<const volatile Entry*>(key.table + offset_of_entry(rank));
    const Kind kind = entry->kind;
    if (kind == Kind::absent) return nullptr;
    const size_t size = entry->size;
    auto* value = static_cast<pmix_value_t*>(std::calloc(1, sizeof(pmix_value_t)));
    auto* bytes = static_cast<char*>(std::calloc(1, size + 1));
    if (value == nullptr || bytes == nullptr) {
        std::free(value);
        std::free(bytes);
        return nullptr;
    }
    std::memcpy(bytes, key.table + entry->offset, size);
    if (kind == Kind::text) {
        *value = {PMIX_STRING, {.string = bytes}};
    } else {
        *value = {PMIX_BYTE_OBJECT, {.bo = {bytes, size}}};
    }
    return value;
}

pmix_value_t* find_value(const char* name, pmix_rank_t rank) {
    if (::pthread_mutex_trylock(&mutex) != 0) return nullptr;
    Key* key = place_of(name);
    pmix_value_t* value = key != nullptr ? read_value(*key, rank) : nullptr;
    ::pthread_mutex_unlock(&mutex);
    return value;
}

void note_get(const char* name) {
    if (::pthread_mutex_trylock(&mutex) != 0) return;
    if (Key* key = place_of(name); key != nullptr && key->table == nullptr && !key->refused) {
        std::snprintf(key->name.data(), key->name.size(), "%s", name);
        if (++key->gets > 1 + step_size / kRanksPerGet) map_table(*key);
    }
    ::pthread_mutex_unlock(&mutex);
}

}  // namespace
}  // namespace berth::pmi::table

extern "C" [[gnu::visibility("default")]] pmix_status_t PMIx_Get(const pmix_proc_t* proc,
                                                                 const char key[],
                                                                 const pmix_info_t info[],
                                                                 size_t ninfo, pmix_value_t** val) {
    using namespace berth::pmi::table;
    const Get get = real_get(__builtin_return_address(0));
    if (get == nullptr) return PMIX_ERR_INIT;
    if (val == nullptr || !may_be_in_a_table(proc, key, info, ninfo))
        return get(proc, key, info, ninfo, val);
    if (pmix_value_t* value = fetched[proc->rank] ? nullptr : find_value(key, proc->rank)) {
        *val = value;
        return PMIX_SUCCESS;
    }
    const pmix_status_t status = get(proc, key, info, ninfo, val);
    if (status == PMIX_SUCCESS && !fetched[proc->rank].exchange(true)) note_get(key);
    return status;
}
