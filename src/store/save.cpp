#include "store/save.h"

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

}  // namespace lowtide
