// fmt, from its headers alone, so that no step has to load its shared library.
#pragma once

#include <fmt/format.h>

// Each unit would compile this function again, for seconds, so only format.cpp does. The line names
// a detail of fmt and changes no result, so other releases go without it.
#if FMT_VERSION >= 90000 && FMT_VERSION < 110000
#define BERTH_FORMATTER \
    void fmt::detail::vformat_to(buffer<char>&, string_view, format_args, locale_ref)
extern template BERTH_FORMATTER;
#endif
