// Compiles fmt's functions once. Header-only, they would add two seconds to every library's build,
// and the fmt on PyPI has only a shared library, which a wheel cannot rely on.

#include <fmt/format-inl.h>

template fmt::detail::thousands_sep_result<char> fmt::detail::thousands_sep_impl<char>(
    fmt::locale_ref);
template char fmt::detail::decimal_point_impl<char>(fmt::locale_ref);
