#include "platform/file.h"

#include <doctest/doctest.h>

#include <utility>
#include <vector>

#include "support/native/fake_root.h"

namespace lowtide {

TEST_CASE("a lock excludes others until its last handle is closed") {
  const FakeRoot root;
  const fs::path path = root.path() / "locked";
  File holder(path, OpenMode::create);
  CHECK(File(path, OpenMode::create).open_error() == std::errc::file_exists);
  REQUIRE_FALSE(holder.try_lock());

  const File other(path, OpenMode::update);
  holder = holder.duplicate();
  CHECK(other.try_lock() == std::errc::operation_would_block);
  CHECK(other.lock_state() == LockState::held);
  holder = File();
  CHECK(other.lock_state() == LockState::free);
}

TEST_CASE("an open file knows whether its path still names it") {
  const FakeRoot root;
  const fs::path path = root.path() / "file";
  const File file(path, OpenMode::create);
  std::error_code error;
  CHECK(file.is_at(path, error));
  fs::remove(path);
  CHECK_FALSE(file.is_at(path, error));
  CHECK_FALSE(error);
  root.write("file", "another");
  CHECK_FALSE(file.is_at(path, error));
}

TEST_CASE("an overlong line is truncated, and the next one is whole") {
  const FakeRoot root;
  root.write("lines", "a\n" + std::string(100'000, 'x') + "\nb\ntorn");
  LineReader lines(File(root.path() / "lines", OpenMode::read), 100);
  std::vector<std::pair<std::string, bool>> read;
  while (const auto line = lines.next()) read.emplace_back(line->text, line->complete);
  REQUIRE(read.size() == 4);
  CHECK(read[1].first.size() < 20'000);
  CHECK(read[2] == std::pair<std::string, bool>("b", true));
  CHECK(read[3] == std::pair<std::string, bool>("torn", false));
}

}  // namespace lowtide
