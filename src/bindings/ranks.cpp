#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "bindings/draft.h"
#include "checkpoint/formats/envelope.h"
#include "checkpoint/store/checkpoint_folder.h"
#include "checkpoint/store/parts_folder.h"

namespace lowtide::bindings {
namespace {

using HeldParts = Closable<PartsFolder>;

std::string_view text_of(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

nb::bytes bytes_of(const std::string& text) {
  return nb::bytes(text.data(), text.size());
}

std::vector<Bytes> offsets_in_part(const Draft& draft) {
  std::vector<Bytes> offsets;
  for (const Entry& entry : dynamic_cast<PartSave&>(draft.open()).entries()) {
    offsets.push_back(entry.offset);
  }
  return offsets;
}

}  // namespace

void bind_ranks(nb::module_& module) {
  nb::class_<HeldParts>(module, "PartsFolder")
      .def("name", [](const HeldParts& held) { return held.open().path().filename().string(); })
      .def("token", [](const HeldParts& held) { return held.open().token(); })
      .def("write_metadata",
           [](const HeldParts& held, const nb::bytes& pickle) {
             held.open().write_metadata(text_of(pickle));
           })
      .def(
          "seal",
          [](const HeldParts& held, const std::vector<std::string>& names) {
            return held.open().seal(names);
          },
          ReleaseGil())
      .def("close", &HeldParts::close, ReleaseGil());

  module.def(
      "begin_parts",
      [](Ticker& ticker, CheckpointFolder& folder, Step step) {
        return HeldParts(folder.begin_parts(step, ticker));
      },
      ReleaseGil(), nb::keep_alive<0, 1>());
  module.def("is_shared", is_shared, ReleaseGil());
  module.def("offsets_in_part", offsets_in_part);
  module.def("envelope_for", [](const nb::bytes& pickle, Bytes size) {
    const Envelope envelope = envelope_for(text_of(pickle), size);
    return std::pair(bytes_of(envelope.head), bytes_of(envelope.tail));
  });
}

}  // namespace lowtide::bindings
