#include "spank/mpi_program.hpp"

#include <elf.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "common/fd.hpp"
#include "common/text.hpp"

namespace berth::spank {
namespace {

// Real programs have a dozen segments, and name some tens of libraries.
constexpr size_t kMostEntries = 1024;
constexpr size_t kNameBytes = 16;

// As many of `count` as the file has there.
template <class T>
std::vector<T> read_some(const Fd& file, uint64_t offset, size_t count) {
    std::vector<T> items(std::min(count, kMostEntries));
    const ssize_t got =
        ::pread(file.get(), items.data(), items.size() * sizeof(T), static_cast<off_t>(offset));
    items.resize(static_cast<size_t>(std::max<ssize_t>(got, 0)) / sizeof(T));
    return items;
}

// The start of each one's name.
std::vector<std::string> libraries_of(const std::string& program) {
    const Fd file(::open(program.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    const auto header = read_some<Elf64_Ehdr>(file, 0, 1);
    if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0 ||
        header[0].e_ident[EI_CLASS] != ELFCLASS64) {
        return {};
    }
    const auto segments = read_some<Elf64_Phdr>(file, header[0].e_phoff, header[0].e_phnum);
    const auto dynamic = std::find_if(segments.begin(), segments.end(), [](const Elf64_Phdr& part) {
        return part.p_type == PT_DYNAMIC;
    });
    if (dynamic == segments.end()) return {};
    const auto entries =
        read_some<Elf64_Dyn>(file, dynamic->p_offset, dynamic->p_filesz / sizeof(Elf64_Dyn));
    uint64_t names = 0;
    for (const Elf64_Dyn& entry : entries) {
        for (const Elf64_Phdr& part : segments) {
            if (entry.d_tag == DT_STRTAB && part.p_type == PT_LOAD &&
                entry.d_un.d_ptr - part.p_vaddr < part.p_filesz)
                names = entry.d_un.d_ptr - part.p_vaddr + part.p_offset;
        }
    }
    std::vector<std::string> libraries;
    for (const Elf64_Dyn& entry : entries) {
        if (entry.d_tag != DT_NEEDED) continue;
        const auto name = read_some<char>(file, names + entry.d_un.d_val, kNameBytes);
        libraries.emplace_back(name.begin(), name.end());
    }
    return libraries;
}

std::string find_program(const std::string& command, const std::string& path) {
    if (command.find('/') != std::string::npos) return command;
    for (const std::string_view folder : split(path, ":")) {
        std::string program = fmt::format("{}/{}", folder, command);
        if (::access(program.c_str(), X_OK) == 0) return program;
    }
    return command;  // Slurm also looks in the current folder.
}

}  // namespace

bool needs_pmi_server(const std::string& command, const std::string& path) {
    const std::vector<std::string> libraries = libraries_of(find_program(command, path));
    const auto names = [&](std::initializer_list<std::string_view> starts) {
        return std::any_of(libraries.begin(), libraries.end(), [&](const std::string& library) {
            return std::any_of(starts.begin(), starts.end(),
                               [&](std::string_view start) { return library.starts_with(start); });
        });
    };
    return names({"libmpi.", "libmpi_", "libmpich", "libmpifort.", "libmpicxx."}) &&
           !names({"libpmi."});
}

}  // namespace berth::spank
