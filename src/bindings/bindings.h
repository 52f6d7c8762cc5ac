#pragma once

#include <nanobind/nanobind.h>

#include <string>

/// `lowtide._core`. Tensors cross as addresses, so the extension needs no libtorch. Python keeps
/// them alive for the length of a call, and no call leaves a thread that still touches them.
namespace lowtide::bindings {

namespace nb = nanobind;

using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

void bind_folders(const nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_saving(nb::module_& module);
void bind_loading(nb::module_& module);
void bind_ranks(nb::module_& module);

/// A message may quote a path or a name that is not UTF-8.
nb::str decoded(const std::string& text);

}  // namespace lowtide::bindings
