#include "checkpoint/store/save.h"

namespace lowtide {

void Save::expect(const std::vector<Entry>& entries, Ticker& ticker) {
  for (const Entry& entry : entries) {
    order_.push_back(entry.name);
    ticker.expect(entry.size);
  }
}

FileSave::FileSave(const fs::path& path, std::unique_ptr<Framing> framing, Ticker& ticker)
    : file_(path), writer_(file_.fd(), path, std::move(framing), ticker) {
  expect(writer_.entries(), ticker);
}

Warnings FileSave::commit() {
  writer_.finish();
  file_.commit();
  return {};
}

InPlaceSave::InPlaceSave(Fd file, const fs::path& name, std::unique_ptr<Framing> framing,
                         Ticker& ticker)
    : file_(std::move(file)), writer_(file_.get(), name, std::move(framing), ticker) {
  expect(writer_.entries(), ticker);
}

Warnings InPlaceSave::commit() {
  writer_.finish();
  return {};
}

}  // namespace lowtide
