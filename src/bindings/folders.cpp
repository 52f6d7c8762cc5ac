#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "bindings/bindings.h"
#include "bindings/draft.h"
#include "checkpoint/store/staged_folder.h"

namespace lowtide::bindings {
namespace {

struct FolderDraft : Closable<StagedFolder> {
  FolderDraft(Ticker& ticker, const fs::path& target, const std::optional<fs::path>& home)
      : Closable(std::make_unique<StagedFolder>(target, home, ticker)) {}
};

nb::list commit_folder(const FolderDraft& draft, const std::vector<fs::path>& stale) {
  Warnings warnings;
  {
    const nb::gil_scoped_release released;
    warnings = draft.open().commit(stale);
  }
  nb::list texts;
  for (const std::string& warning : warnings) texts.append(decoded(warning));
  return texts;
}

}  // namespace

void bind_folders(const nb::module_& module) {
  nb::class_<FolderDraft>(module, "FolderDraft")
      .def(nb::init<Ticker&, const fs::path&, const std::optional<fs::path>&>(), nb::arg("ticker"),
           nb::arg("target"), nb::arg("home").none(), ReleaseGil())
      .def("path", [](const FolderDraft& draft) { return draft.open().path(); })
      .def("commit", commit_folder)
      .def("close", [](FolderDraft& draft) { draft.close(); }, ReleaseGil());
}

}  // namespace lowtide::bindings
