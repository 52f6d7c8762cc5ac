#include <doctest/doctest.h>
#include <fcntl.h>

#include <future>
#include <thread>

#include "checkpoint/formats/archive_reader.h"
#include "checkpoint/formats/shard_index.h"
#include "checkpoint/formats/zip.h"
#include "checkpoint/store/sharded_save.h"
#include "checkpoint/store/spill.h"
#include "checkpoint/store/verify.h"
#include "platform/folder.h"
#include "support/native/bytes.h"
#include "support/native/fake_root.h"

// `make test-threads` runs these under TSan, which also sees a thread that outlives its buffers.
namespace lowtide {
namespace {

using Tensors = std::map<std::string, std::vector<std::byte>>;

struct Cancelled : std::exception {};

/// Enough to go round the writer's four buffers, and to busy the loader's eight threads.
Tensors& model() {
  static Tensors tensors{{"empty", {}},
                         {"large", noise((8 * chunk_size) + 12)},
                         {"middling", noise(chunk_size + 4)},
                         {"data.pkl", noise(20)}};  // which every torch file has
  return tensors;
}

std::vector<Entry> entries() {
  std::vector<Entry> all;
  for (const auto& [name, bytes] : model()) {
    all.push_back({name, std::ssize(bytes), "F32", {std::ssize(bytes) / f32.size}});
  }
  return all;
}

void fill_and_commit(Save& save) {
  for (const std::string& name : save.order()) {
    save.append(view_of(model().at(name), f32), f32);
    save.end_entry();
  }
  CHECK(save.commit().empty());
}

void save_model(const fs::path& path) {
  Ticker ticker;
  const bool is_zip = path.extension() == ".pt";
  FileSave save(path, is_zip ? frame_zip(entries(), "model") : frame_safetensors(entries(), {}),
                ticker);
  fill_and_commit(save);
}

/// Whether every entry comes back as the model has it, with the right checksum.
bool holds_model(Archive archive) {
  Ticker ticker;
  Loader loader(ticker);
  ArchiveReader reader(std::move(archive), loader);
  Tensors loaded;
  std::vector<Request> requests;
  for (const Entry& entry : reader.archive().entries) {
    auto& bytes = loaded[entry.name];
    bytes.resize(static_cast<std::size_t>(entry.size));
    requests.push_back({requests.size(), 0, f32, view_of(bytes, f32)});
  }
  reader.read(requests);
  return !loaded.empty() && reader.damaged().empty() &&
         std::ranges::all_of(
             loaded, [](const auto& tensor) { return tensor.second == model().at(tensor.first); });
}

Ticker cancelling_at_once() {
  Ticker ticker([](Bytes /*done*/, Bytes /*total*/) { throw Cancelled(); });
  std::this_thread::sleep_for(Ticker::interval);
  return ticker;
}

}  // namespace

TEST_CASE("both formats come back from the disk and from the cache") {
  const FakeRoot folder;
  for (const char* name : {"model.safetensors", "model.pt"}) {
    const fs::path path = folder.path() / name;
    save_model(path);
    CHECK(open_archive(path).entries.size() == model().size());
    CHECK(holds_model(open_archive(path)));
    const std::string cached = read_file(path).value_or("");
    const auto& large = model().at("large");
    CHECK(cached.find({reinterpret_cast<const char*>(large.data()), large.size()}) < cached.size());
    CHECK(holds_model(open_archive(path)));
  }
}

TEST_CASE("shards and spilled tensors come back") {
  const FakeRoot folder;
  const fs::path index = folder.path() / "model.safetensors.index.json";
  Ticker ticker;
  ShardedSave sharded(index, entries(), {}, 2 * chunk_size, ticker);
  fill_and_commit(sharded);
  const auto shards = ShardIndex(index).shards();
  CHECK(shards.size() > 1);
  for (const std::string& shard : shards) CHECK(holds_model(open_archive(folder.path() / shard)));

  Spill spill(folder.path(), entries(), ticker);
  fill_and_commit(spill);
  CHECK(holds_model(std::move(spill).reopen()));
}

TEST_CASE("threads cast and scatter elements that straddle their chunks") {
  const FakeRoot folder;
  const fs::path path = folder.path() / "unaligned";
  auto& stored = model().at("middling");
  std::ofstream(path).put('x').write(reinterpret_cast<char*>(stored.data()), std::ssize(stored));
  std::vector<std::byte> loaded(stored.size());
  const View target = view_of(loaded, bf16, 2);
  const Transfer transfer{1, std::ssize(stored), f32, &target};
  Ticker ticker;
  CHECK(Loader(ticker).run(InputFile(path), {&transfer, 1}) == std::vector{crc32(stored)});

  std::vector<std::byte> expected(stored.size());
  view_of(expected, bf16, 2).scatter(0, stored, f32);
  CHECK((loaded == expected));
}

TEST_CASE("saves and loads may run side by side in one folder") {
  const FakeRoot folder;
  const auto round_trip = [&](const char* name) {
    save_model(folder.path() / name);
    return holds_model(open_archive(folder.path() / name));
  };
  auto other = std::async(std::launch::async, round_trip, "one.pt");
  CHECK(round_trip("other.safetensors"));
  CHECK(other.get());
}

TEST_CASE("a writing thread's error reaches the caller, whether it is writing or finishing") {
  for (const Bytes chunks : {2, 9}) {
    const Fd full(::open("/dev/full", O_WRONLY | O_CLOEXEC));
    Ticker ticker;
    const auto write = [&] {
      FileWriter writer(full.get(), "model.pt", 0, ticker);
      for (Bytes n = 0; n < chunks; ++n) writer.advance(chunk_size);
      writer.finish();
    };
    CHECK_THROWS_WITH_AS(write(), "cannot write model.pt: No space left on device", SystemError);
  }
}

TEST_CASE("a save that is cancelled with writes under way leaves the old file, and no other") {
  const FakeRoot folder;
  const fs::path path = folder.path() / "model.pt";
  std::ofstream(path) << "old";
  const auto save_until_cancelled = [&] {
    Ticker ticker;
    Ticker cancelling = cancelling_at_once();
    FileSave save(path, frame_zip({{"twice", 16 * chunk_size}}, "model"), ticker);
    save.append(view_of(model().at("large"), f32), f32);
    ticker = std::move(cancelling);
    save.append(view_of(model().at("middling"), f32), f32);
  };
  CHECK_THROWS_AS(save_until_cancelled(), Cancelled);
  CHECK(read_file(path) == "old");
  CHECK(names_in(folder.path()) == std::vector<std::string>{"model.pt"});
}

TEST_CASE("a cancelled load stops its threads, and the loader can be used again") {
  const FakeRoot folder;
  const fs::path path = folder.path() / "hole";
  constexpr Bytes size = 16 * GiB;
  std::ofstream(path) << "123456789";
  fs::resize_file(path, size);
  const InputFile file(path);
  Ticker ticker = cancelling_at_once();
  Loader loader(ticker);
  const Transfer all{0, size};
  CHECK_THROWS_AS(loader.run(file, {&all, 1}), Cancelled);

  ticker = Ticker();
  const Transfer start{0, 9};
  CHECK(loader.run(file, {&start, 1}) == std::vector<Crc>{0xcbf43926});
}

TEST_CASE("reading threads find a changed byte, and a file that shrinks under them") {
  const FakeRoot folder;
  const fs::path path = folder.path() / "model.safetensors";
  save_model(path);
  std::fstream(path).seekp(5 * chunk_size) << "changed";
  Ticker ticker;
  const Checkup checkup = verify_archive(open_archive(path), ticker);
  CHECK(checkup.health == Health::damaged);
  CHECK(checkup.summary.find("large") != std::string::npos);

  Archive archive = open_archive(path);
  fs::resize_file(path, 3 * chunk_size);
  CHECK_THROWS_AS(holds_model(std::move(archive)), CorruptError);
}

}  // namespace lowtide
