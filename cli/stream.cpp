#include "cli/stream.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <array>

#include "common/fd.hpp"
#include "common/subprocess.hpp"
#include "common/text.hpp"

namespace berth::cli {
namespace {

Result<> lines_of(int fd, const std::string& name, const OnLine& on_line) {
    std::string pending;
    std::array<char, 65536> block;
    for (;;) {
        const ssize_t got = TEMP_FAILURE_RETRY(::read(fd, block.data(), block.size()));
        if (got < 0) return fail_errno("cannot read {}", name);
        if (got == 0) break;
        size_t start = 0;
        size_t end = pending.size();
        pending.append(block.data(), static_cast<size_t>(got));
        for (; (end = pending.find('\n', end)) != std::string::npos; start = ++end) {
            on_line(std::string_view(pending).substr(start, end - start));
        }
        pending.erase(0, start);
        if (pending.size() > kMaxLineBytes) {
            return fail("{} has a line longer than the limit of {} bytes", name, kMaxLineBytes);
        }
    }
    if (!pending.empty()) on_line(pending);
    return {};
}

}  // namespace

Result<> lines_of_file(const std::string& path, const OnLine& on_line) {
    if (path == "-") return lines_of(STDIN_FILENO, "standard input", on_line);
    const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) return fail_errno("cannot read {}", path);
    return lines_of(file.get(), path, on_line);
}

Result<> lines_of_program(const std::vector<std::string>& words, const OnLine& on_line,
                          Errors errors) {
    const std::string name = "`" + join(words, " ") + "`";
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return fail_errno("cannot run {}", name);
    Fd reader(ends[0]);
    Fd writer(ends[1]);
    const auto child = start_command({.program = words[0],
                                      .argv = words,
                                      .output = writer.get(),
                                      .errors = errors == Errors::read ? writer.get() : -1});
    if (!child) return fail_because(child.error(), "cannot run {}", name);
    writer.reset();
    auto read = lines_of(reader.get(), name, on_line);
    reader.reset();
    int status = 0;
    TEMP_FAILURE_RETRY(::waitpid(*child, &status, 0));
    if (read && status != 0) return fail("{} failed", name);
    return read;
}

}  // namespace berth::cli
