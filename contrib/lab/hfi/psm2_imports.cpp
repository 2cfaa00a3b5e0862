#include "contrib/lab/hfi/psm2_imports.hpp"

#include <link.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace berth::lab {
namespace {

// Debian's libpsm2 makes aligned AVX loads from plain malloc when 5 to 8 ranks share a context.
void* aligned_malloc(size_t size) {
    void* memory = nullptr;
    return ::posix_memalign(&memory, 64, size) == 0 ? memory : nullptr;
}

// The wire has no DMA engines and no direct placement, so messages of any size go by PIO.
const char* getenv_without_dma(const char* name) {
    const bool is_dma = std::strcmp(name, "PSM2_TID") == 0 || std::strcmp(name, "PSM2_SDMA") == 0;
    return is_dma ? "0" : std::getenv(name);
}

// The receive thread polls the device first. As a regular file, that would always be ready.
int poll_without_device(pollfd* fds, nfds_t count, int timeout) {
    struct stat status {};
    if (count == 0 || ::fstat(fds[0].fd, &status) != 0 || !S_ISREG(status.st_mode)) {
        return ::poll(fds, count, timeout);
    }
    fds[0].revents = 0;
    return ::poll(fds + 1, count - 1, timeout);
}

void* replacement_for(const char* name) {
    if (std::strcmp(name, "malloc") == 0) return reinterpret_cast<void*>(aligned_malloc);
    if (std::strcmp(name, "getenv") == 0) return reinterpret_cast<void*>(getenv_without_dma);
    if (std::strcmp(name, "poll") == 0) return reinterpret_cast<void*>(poll_without_device);
    return nullptr;
}

// The loader has already made the addresses in the dynamic section absolute.
uintptr_t dynamic_entry(const dl_phdr_info& library, ElfW(Sxword) tag) {
    for (int index = 0; index < library.dlpi_phnum; ++index) {
        const auto& segment = library.dlpi_phdr[index];
        if (segment.p_type != PT_DYNAMIC) continue;
        for (auto* entry = reinterpret_cast<const ElfW(Dyn)*>(library.dlpi_addr + segment.p_vaddr);
             entry->d_tag != DT_NULL; ++entry) {
            if (entry->d_tag == tag) return entry->d_un.d_val;
        }
    }
    return 0;
}

void redirect_table(const dl_phdr_info& library, ElfW(Sxword) table, ElfW(Sxword) size) {
    const auto* entries = reinterpret_cast<const ElfW(Rela)*>(dynamic_entry(library, table));
    const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(dynamic_entry(library, DT_SYMTAB));
    const auto* names = reinterpret_cast<const char*>(dynamic_entry(library, DT_STRTAB));
    const size_t count = dynamic_entry(library, size) / sizeof *entries;
    const auto page = static_cast<uintptr_t>(::getpagesize());
    for (size_t index = 0; index < count; ++index) {
        void* ours = replacement_for(names + symbols[ELF64_R_SYM(entries[index].r_info)].st_name);
        const uintptr_t address = library.dlpi_addr + entries[index].r_offset;
        auto* slot = reinterpret_cast<void**>(address);
        if (ours != nullptr && *slot != ours &&
            ::mprotect(reinterpret_cast<void*>(address & -page), page, PROT_READ | PROT_WRITE) ==
                0) {
            *slot = ours;
        }
    }
}

}  // namespace

void redirect_psm2_imports() {
    ::dl_iterate_phdr(
        [](dl_phdr_info* library, size_t, void*) {
            if (std::strstr(library->dlpi_name, "/libpsm2.so") != nullptr) {
                redirect_table(*library, DT_JMPREL, DT_PLTRELSZ);
                redirect_table(*library, DT_RELA, DT_RELASZ);
            }
            return 0;
        },
        nullptr);
}

}  // namespace berth::lab
