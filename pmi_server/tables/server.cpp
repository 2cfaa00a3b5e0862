#include "pmi_server/tables/server.hpp"

#include <sys/mman.h>

#include "common/fd_passing.hpp"
#include "common/file.hpp"
#include "common/text.hpp"

namespace berth::pmi {
namespace {

// In a memory file, where it cannot fail.
void clear_byte(const Fd& file, size_t offset) {
    [[maybe_unused]] const ssize_t written =
        ::pwrite(file.get(), "", 1, static_cast<off_t>(offset));
}

}  // namespace

std::string make_table(int ranks, const std::string& key, const FindValue& find) {
    std::string made(table::offset_of_entry(ranks), '\0');
    const table::Header header{};
    std::memcpy(made.data(), &header, sizeof header);
    for (int rank = 0; rank < ranks; ++rank) {
        const auto [kind, bytes] = find(rank, key);
        if (made.size() + table::kMaxValueBytes > table::kMaxTableBytes) break;
        if (bytes.size() > table::kMaxValueBytes) continue;
        const table::Entry entry{.kind = kind,
                                 .size = static_cast<uint16_t>(bytes.size()),
                                 .offset = static_cast<uint32_t>(made.size())};
        std::memcpy(&made[table::offset_of_entry(rank)], &entry, sizeof entry);
        made += bytes;
    }
    return made;
}

// Another loader has another C library, a container has other files, and a sanitizer's runtime
// insists on being loaded first.
bool may_preload(const Linkage& program, const std::string& own_loader, const Environment& step) {
    const auto preloads = [](const auto& variable) {
        return lower_case(variable.first).ends_with("ld_preload");
    };
    return (program.needs_mpi() || program.needs({"libpmix.", "liboshmem."})) &&
           program.loader == own_loader && std::none_of(step.begin(), step.end(), preloads) &&
           !asks_for_container(step) &&
           !program.needs({"libasan.", "libtsan.", "liblsan.", "libhwasan.", "libclang_rt."});
}

Result<std::unique_ptr<TableServer>> TableServer::open(Loop& loop, const std::string& folder,
                                                       int ranks, FindValue find) {
    std::unique_ptr<TableServer> server(new TableServer(ranks, std::move(find)));
    sockaddr_un address{AF_UNIX, {}};
    const std::string path = folder + "/" + table::kSocketName;
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    server->socket_.reset(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (::bind(server->socket_.get(), reinterpret_cast<const sockaddr*>(&address),
               sizeof address) != 0) {
        return fail_errno("cannot listen on {}", path);
    }
    auto watch =
        Watch::start(loop, server->socket_.get(), [self = server.get()] { self->serve(); });
    if (!watch) return pass_on(watch);
    server->watch_ = std::move(*watch);
    return server;
}

void TableServer::serve() {
    std::array<char, table::kMaxKeyBytes> key{};
    iovec part{key.data(), key.size()};
    const ReceivedMessage request = receive_with_fds(socket_.get(), {&part, 1}, 1);
    if (request.size <= 0 || request.truncated) return;
    const Fd* file = table_for({key.data(), static_cast<size_t>(request.size)});
    part.iov_len = 1;
    if (file != nullptr)
        send_with_fds(request.fds[0].get(), {&part, 1}, {file->get(), -1}, MSG_DONTWAIT);
}

const Fd* TableServer::table_for(const std::string& key) {
    if (tables_.contains(key)) return &tables_.at(key);
    if (tables_.size() == table::kMaxTables) return nullptr;
    Fd file(::memfd_create("berth-values", MFD_CLOEXEC));
    if (!file || !write_all(file.get(), make_table(ranks_, key, find_))) return nullptr;
    return &(tables_[key] = std::move(file));
}

void TableServer::withdraw(int rank) {
    for (const auto& [key, file] : tables_)
        clear_byte(file, table::offset_of_entry(rank) + offsetof(table::Entry, kind));
}

void TableServer::withdraw_all() {
    for (const auto& [key, file] : std::exchange(tables_, {}))
        clear_byte(file, offsetof(table::Header, version));
}

}  // namespace berth::pmi
