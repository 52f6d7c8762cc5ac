#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "checkpoint/formats/zip.h"
#include "checkpoint/store/checkpoint_folder.h"
#include "checkpoint/store/parts_folder.h"

namespace lowtide::bindings {
namespace {

using PartsHandle = Closable<PartsFolder>;

std::string_view as_string_view(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

std::vector<Bytes> offsets_in_part(const SaveHandle& save) {
  std::vector<Bytes> offsets;
  for (const Entry& entry : dynamic_cast<PartSave&>(save.get()).entries()) {
    offsets.push_back(entry.offset);
  }
  return offsets;
}

}  // namespace

void bind_ranks(nb::module_& module) {
  nb::class_<PartsHandle>(module, "PartsFolder")
      .def("name", [](const PartsHandle& parts) { return parts.get().path().filename().string(); })
      .def("token", [](const PartsHandle& parts) { return parts.get().token(); })
      .def("write_metadata",
           [](const PartsHandle& parts, const nb::bytes& pickle) {
             parts.get().write_metadata(as_string_view(pickle));
           })
      .def(
          "seal",
          [](const PartsHandle& parts, const std::vector<std::string>& names) {
            return parts.get().seal(names);
          },
          ReleaseGil())
      .def("close", &PartsHandle::close, ReleaseGil());

  module.def(
      "begin_parts",
      [](ProgressMeter& progress, CheckpointFolder& folder, Step step) {
        return PartsHandle(folder.begin_parts(step, progress));
      },
      ReleaseGil(), nb::keep_alive<0, 1>());
  module.def("is_same_folder", is_same_folder, ReleaseGil());
  module.def("offsets_in_part", offsets_in_part);
  module.def("torch_file_wrapper", [](const nb::bytes& pickle, Bytes size) {
    const auto [prefix, suffix] = torch_file_wrapper(as_string_view(pickle), size);
    return std::pair(to_python_bytes(prefix), to_python_bytes(suffix));
  });
}

}  // namespace lowtide::bindings
