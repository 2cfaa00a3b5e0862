// Expected failures are values. The message is for a person and names the cause.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <tl/expected.hpp>

namespace berth {

struct Error {
    std::string message;
    int code = 0;  // The errno behind it, or 0.
};

template <class T = void>
using Result = tl::expected<T, Error>;

template <class... Args>
tl::unexpected<Error> fail(fmt::format_string<Args...> format, Args&&... args) {
    return tl::unexpected(Error{fmt::format(format, std::forward<Args>(args)...)});
}

// Like fail(), followed by the text of errno.
template <class... Args>
tl::unexpected<Error> fail_errno(fmt::format_string<Args...> format, Args&&... args) {
    const int code = errno;
    return tl::unexpected(Error{fmt::format(format, std::forward<Args>(args)...) + ": " +
                                    std::generic_category().message(code),
                                code});
}

// Hands a callee's failure on to the caller.
template <class T>
tl::unexpected<Error> pass_on(const Result<T>& failed) {
    return tl::unexpected(failed.error());
}

}  // namespace berth
