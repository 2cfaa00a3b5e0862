// Expected failures are values. The message is for a person and names the cause. A caller handles
// each result, or drops it with `(void)` and a comment that says why it may.
#pragma once

#include <cerrno>
#include <string>
#include <system_error>

#include "common/format.hpp"

// An alias cannot carry the attribute, and the library's own declaration lacks it. This one must
// come first, so no other file includes the library.
namespace tl {
template <class T, class E>
class [[nodiscard]] expected;
}  // namespace tl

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

// The text of an errno alone, where only the caller can say what was being done.
inline tl::unexpected<Error> fail_code(int code) {
    return tl::unexpected(Error{std::generic_category().message(code), code});
}

// Like fail(), followed by the message of `cause`, whose code it keeps.
template <class... Args>
tl::unexpected<Error> fail_because(const Error& cause, fmt::format_string<Args...> format,
                                   Args&&... args) {
    return tl::unexpected(
        Error{fmt::format(format, std::forward<Args>(args)...) + ": " + cause.message, cause.code});
}

// Hands a callee's failure on to the caller.
template <class T>
tl::unexpected<Error> pass_on(const Result<T>& failed) {
    return tl::unexpected(failed.error());
}

}  // namespace berth
