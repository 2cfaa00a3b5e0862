#include "common/linkage.hpp"

#include <elf.h>
#include <fcntl.h>

#include <algorithm>
#include <cstring>

#include "common/fd.hpp"

namespace berth {
namespace {

// Real programs have a dozen segments, and name some tens of libraries.
constexpr size_t kMostEntries = 1024;
constexpr size_t kNameBytes = 256;
// Spack lists a folder for each package that a program depends on.
constexpr size_t kFoldersBytes = 64 << 10;

// As many of `count` as the file has there.
template <class T>
std::vector<T> read_some(const Fd& file, uint64_t offset, size_t count) {
    std::vector<T> items(std::min(count, kMostEntries));
    const ssize_t got =
        ::pread(file.get(), items.data(), items.size() * sizeof(T), static_cast<off_t>(offset));
    items.resize(static_cast<size_t>(std::max<ssize_t>(got, 0)) / sizeof(T));
    return items;
}

std::string read_name(const Fd& file, uint64_t offset, size_t most = kNameBytes) {
    std::string name(most, '\0');
    if (::pread(file.get(), name.data(), most, static_cast<off_t>(offset)) < 0) return "";
    return name.substr(0, name.find('\0'));
}

}  // namespace

bool Linkage::needs(std::initializer_list<std::string_view> starts) const {
    return std::any_of(libraries.begin(), libraries.end(), [&](const std::string& library) {
        return std::any_of(starts.begin(), starts.end(),
                           [&](std::string_view start) { return library.starts_with(start); });
    });
}

bool Linkage::needs_mpi() const {
    return needs({"libmpi.", "libmpi_", "libmpich", "libmpifort.", "libmpicxx."});
}

Linkage linkage_of(const std::string& program) {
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
    Linkage linkage;
    for (const Elf64_Phdr& part : segments) {
        if (part.p_type == PT_INTERP) linkage.loader = read_name(file, part.p_offset);
    }
    for (const Elf64_Dyn& entry : entries) {
        if (entry.d_tag == DT_NEEDED)
            linkage.libraries.push_back(read_name(file, names + entry.d_un.d_val));
        if (entry.d_tag == DT_RUNPATH || entry.d_tag == DT_RPATH)
            linkage.folders = read_name(file, names + entry.d_un.d_val, kFoldersBytes);
    }
    return linkage;
}

}  // namespace berth
