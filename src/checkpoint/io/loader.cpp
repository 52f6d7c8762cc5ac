#include "checkpoint/io/loader.h"

#include <algorithm>
#include <atomic>
#include <future>

namespace lowtide {
namespace {

/// The whole elements of one transfer that start in one chunk of the file.
struct Slice {
  const Transfer* transfer = nullptr;
  Bytes offset = 0;
  Bytes size = 0;
  Crc crc = 0;

  [[nodiscard]] Bytes end() const { return offset + size; }
  [[nodiscard]] Bytes chunk() const { return offset / chunk_size; }
};

/// In the file's order.
std::vector<Slice> slice_up(std::span<const Transfer> transfers) {
  std::vector<Slice> slices;
  for (const Transfer& transfer : transfers) {
    const Bytes end = transfer.offset + transfer.size;
    for (Bytes offset = transfer.offset; offset < end; offset = slices.back().end()) {
      const Bytes reach = round_up(chunk_size - (offset % chunk_size), transfer.stored.size);
      slices.push_back({&transfer, offset, std::min(reach, end - offset)});
    }
  }
  std::ranges::sort(slices, {}, &Slice::offset);
  return slices;
}

std::vector<std::span<Slice>> by_chunk(std::span<Slice> slices) {
  std::vector<std::span<Slice>> chunks;
  for (; !slices.empty(); slices = slices.subspan(chunks.back().size())) {
    const auto is_later = [&](const Slice& slice) { return slice.chunk() != slices[0].chunk(); };
    chunks.emplace_back(slices.begin(), std::ranges::find_if(slices, is_later));
  }
  return chunks;
}

/// Takes in the slice's next bytes, which lie at `offset` in the file.
void deliver(Slice& slice, Bytes offset, std::span<const std::byte> bytes) {
  const auto& [start, size, stored, target] = *slice.transfer;
  if (std::byte* const home = target ? target->packed_as(stored) : nullptr) {
    slice.crc = copy_with_crc32(bytes, home + (offset - start), slice.crc);
    return;
  }
  slice.crc = crc32(bytes, slice.crc);
  if (target) target->scatter((offset - start) / stored.size, bytes, stored);
}

void load_chunk(const InputFile& file, const Fd& direct, std::span<Slice> slices,
                std::span<std::byte> buffer) {
  const Bytes start = round_down(slices.front().offset, io_alignment);
  const Bytes size = std::ranges::max(slices, {}, &Slice::end).end() - start;
  const bool is_cached = file.is_cached(start, size);
  if (!is_cached) file.read_uncached(direct, start, size, buffer);
  for (Slice& slice : slices) {
    for (Bytes offset = slice.offset; offset < slice.end(); offset += cached_step) {
      const Bytes length = std::min(cached_step, slice.end() - offset);
      const auto bytes = part_of(buffer, is_cached ? 0 : offset - start, length);
      if (is_cached) file.read_cached(offset, bytes);
      deliver(slice, offset, bytes);
    }
  }
}

}  // namespace

std::vector<Crc> Loader::run(const InputFile& file, std::span<const Transfer> transfers) {
  std::vector<Slice> slices = slice_up(transfers);
  const auto chunks = by_chunk(slices);
  const Fd direct = file.open_direct();
  std::atomic<std::size_t> next = 0;
  std::atomic<Bytes> untold = 0;

  const auto stopping_on_error = [&](const auto& work) {
    try {
      work();
    } catch (...) {
      next = chunks.size();
      throw;
    }
  };
  const auto work_in = [&](Bytes lane) {
    stopping_on_error([&] {
      const auto buffer = part_of(buffer_.bytes(), lane * lane_size, lane_size);
      for (std::size_t n = next++; n < chunks.size(); n = next++) {
        load_chunk(file, direct, chunks[n], buffer);
        for (const Slice& slice : chunks[n]) untold += slice.size;
      }
    });
  };

  std::vector<std::future<void>> lanes;  // their destructors wait
  const auto policy = chunks.size() > 1 ? std::launch::async : std::launch::deferred;
  stopping_on_error([&] {
    for (Bytes lane = 0; lane < std::min(lane_count, std::ssize(chunks)); ++lane) {
      lanes.push_back(std::async(policy, work_in, lane));
    }
    for (auto& lane : lanes) {
      while (lane.wait_for(Ticker::interval) == std::future_status::timeout) {
        ticker_.tick(untold.exchange(0));
      }
      lane.get();
    }
  });
  ticker_.tick(untold);

  std::vector<Crc> crcs(transfers.size());
  for (const Slice& slice : slices) {
    Crc& crc = crcs[static_cast<std::size_t>(slice.transfer - transfers.data())];
    crc = join_crcs(crc, slice.crc, slice.size);
  }
  return crcs;
}

}  // namespace lowtide
