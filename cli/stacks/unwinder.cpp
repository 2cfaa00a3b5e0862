#include "cli/stacks/unwinder.hpp"

#include <elfutils/libdwfl.h>
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "common/fd.hpp"

namespace berth::stacks {

struct Unwinder::Session {
    std::string folder;   // In /proc.
    std::string program;  // Its path, as the list of mappings has it.
    Fd file;
    std::unique_ptr<Elf, decltype(&elf_end)> elf{nullptr, elf_end};
    std::unique_ptr<Dwfl, decltype(&dwfl_end)> dwfl{nullptr, dwfl_end};
    const Sample* sample = nullptr;
    std::vector<Dwarf_Addr> addresses;  // Innermost first.
};

namespace {

using Session = Unwinder::Session;

// Through /proc, a file is found in a container too, and the program even after a rebuild.
int find_file(Dwfl_Module* module, void** data, const char* name, Dwarf_Addr base, char** file_name,
              Elf** elf) {
    const Session& session = *static_cast<Session*>(*data);
    const std::string path =
        session.folder + (name == session.program ? "exe" : "root" + std::string(name));
    std::error_code ignored;
    // Ranks map devices too, and those must not be opened.
    if (name[0] == '/' && std::filesystem::is_regular_file(path, ignored)) {
        if (const int fd = ::open(path.c_str(), O_RDONLY | O_CLOEXEC); fd >= 0) {
            *file_name = ::strdup(path.c_str());
            return fd;
        }
    }
    return dwfl_linux_proc_find_elf(module, data, name, base, file_name, elf);
}

// dwfl_standard_find_debuginfo would go on to ask the servers in DEBUGINFOD_URLS.
constexpr Dwfl_Callbacks kFileCallbacks{.find_elf = find_file,
                                        .find_debuginfo = dwfl_build_id_find_debuginfo};

constexpr Dwfl_Thread_Callbacks kThreadCallbacks{
    .next_thread = [](Dwfl*, void*, void**) { return 0; },
    .get_thread =
        [](Dwfl*, pid_t, void* session, void** thread_data) {
            *thread_data = session;
            return true;
        },
    .memory_read =
        [](Dwfl*, Dwarf_Addr address, Dwarf_Word* result, void* session) {
            const auto word = static_cast<Session*>(session)->sample->word_at(address);
            *result = word.value_or(0);
            return word.has_value();
        },
    .set_initial_registers =
        [](Dwfl_Thread* thread, void* session) {
            const auto& registers = static_cast<Session*>(session)->sample->registers;
            return std::all_of(registers.begin(), registers.end(), [thread](const auto& known) {
                return dwfl_thread_state_registers(thread, known.first, 1, &known.second);
            });
        }};

int note_frame(Dwfl_Frame* frame, void* session) {
    std::vector<Dwarf_Addr>& addresses = static_cast<Session*>(session)->addresses;
    Dwarf_Addr address = 0;
    bool is_current = false;
    if (!dwfl_frame_pc(frame, &address, &is_current)) return DWARF_CB_ABORT;
    // A caller's address is that after its call, which can be the next function's first.
    addresses.push_back(is_current ? address : address - 1);
    return addresses.size() > kMaxFrames ? DWARF_CB_ABORT : DWARF_CB_OK;
}

// The outermost frame says that it has no caller. elfutils also ends quietly at one that it cannot
// unwind for want of a register.
bool is_outermost(Dwfl* dwfl, Dwarf_Addr address) {
    Dwarf_Addr bias = 0;
    Dwarf_CFI* table = dwfl_module_eh_cfi(dwfl_addrmodule(dwfl, address), &bias);
    Dwarf_Frame* rules = nullptr;
    if (table == nullptr || dwarf_cfi_addrframe(table, address - bias, &rules) != 0) return false;
    const std::unique_ptr<Dwarf_Frame, decltype(&std::free)> owner(rules, std::free);
    std::array<Dwarf_Op, 3> room{};
    Dwarf_Op* rule = nullptr;
    size_t length = 0;
    return dwarf_frame_register(rules, kProgramCounter, room.data(), &rule, &length) == 0 &&
           length == 0 && rule == room.data();
}

Frame frame_at(const Session& session, Dwarf_Addr address, bool is_innermost) {
    Dwfl_Module* module = dwfl_addrmodule(session.dwfl.get(), address);
    Dwarf_Addr start = 0;
    Dwarf_Addr end = 0;
    const char* path =
        dwfl_module_info(module, nullptr, &start, &end, nullptr, nullptr, nullptr, nullptr);
    if (path == nullptr || address >= end) return {"[unknown]"};
    const Origin origin = path == session.program ? Origin::program
                          : is_mpi_library(path)  ? Origin::mpi
                                                  : Origin::other;
    GElf_Off offset = 0;
    GElf_Sym symbol{};
    const char* name =
        dwfl_module_addrinfo(module, address, &offset, &symbol, nullptr, nullptr, nullptr);
    if (name != nullptr && name[0] != '\0') return {function_name(name), origin};
    // The vDSO's name holds the pid, and the innermost address moves as the rank runs.
    const std::string file = path[0] == '/' ? std::filesystem::path(path).filename() : "vdso";
    return {
        is_innermost ? fmt::format("[{}]", file) : fmt::format("{}+{:#x}", file, address - start),
        origin};
}

// From glibc 2.41 a call such as pause() waits in helpers that have no names, and add nothing to
// it.
size_t hidden_frames(const Session& session, const std::vector<Dwarf_Addr>& addresses) {
    const auto is_helper = [&](Dwarf_Addr address) {
        return frame_at(session, address, true).name == "[libc.so.6]";
    };
    const auto call = std::find_if_not(addresses.begin(), addresses.end(), is_helper);
    Dwfl* dwfl = session.dwfl.get();
    const bool is_libcs = call != addresses.end() &&
                          dwfl_addrmodule(dwfl, *call) == dwfl_addrmodule(dwfl, addresses.front());
    return is_libcs ? static_cast<size_t>(call - addresses.begin()) : 0;
}

}  // namespace

Result<Unwinder> Unwinder::open(pid_t tid) {
    auto session = std::make_shared<Session>();
    session->folder = fmt::format("/proc/{}/", tid);
    const std::string link = session->folder + "exe";
    session->file.reset(::open(link.c_str(), O_RDONLY | O_CLOEXEC));
    if (!session->file) return fail_errno("cannot open its program");
    std::error_code ignored;
    session->program = std::filesystem::read_symlink(link, ignored);

    session->dwfl.reset(dwfl_begin(&kFileCallbacks));
    Dwfl* dwfl = session->dwfl.get();
    session->elf.reset(elf_begin(session->file.get(), ELF_C_READ_MMAP, nullptr));
    if (dwfl == nullptr || !session->elf) return fail("elfutils: {}", elf_errmsg(-1));
    if (const int error = dwfl_linux_proc_report(dwfl, tid); error > 0) {
        errno = error;
        return fail_errno("cannot read its mappings");
    }
    const auto give_session = [](Dwfl_Module*, void** data, const char*, Dwarf_Addr, void* ours) {
        *data = ours;
        return int{DWARF_CB_OK};
    };
    if (dwfl_report_end(dwfl, nullptr, nullptr) != 0 ||
        dwfl_getmodules(dwfl, give_session, session.get(), 0) != 0 ||
        !dwfl_attach_state(dwfl, session->elf.get(), tid, &kThreadCallbacks, session.get())) {
        return fail("elfutils: {}", dwfl_errmsg(-1));
    }
    return Unwinder(std::move(session));
}

Unwound Unwinder::unwind(const Sample& sample) {
    session_->sample = &sample;
    dwfl_getthread_frames(session_->dwfl.get(), sample.tid, note_frame, session_.get());
    const std::vector<Dwarf_Addr> addresses = std::exchange(session_->addresses, {});
    if (addresses.empty()) return {};

    const bool too_deep = addresses.size() > kMaxFrames;
    Unwound unwound{.complete = too_deep || is_outermost(session_->dwfl.get(), addresses.back())};
    if (too_deep) unwound.frames.push_back({"..."});
    const size_t innermost = hidden_frames(*session_, addresses);
    for (size_t i = std::min(addresses.size(), kMaxFrames); i-- > innermost;)
        unwound.frames.push_back(frame_at(*session_, addresses[i], i == 0));
    return unwound;
}

}  // namespace berth::stacks
