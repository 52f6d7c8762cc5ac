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

/// The result is sorted by offset.
std::vector<Slice> split_into_slices(std::span<const Transfer> transfers) {
  std::vector<Slice> slices;
  for (const Transfer& transfer : transfers) {
    const Bytes end = transfer.offset + transfer.size;
    for (Bytes offset = transfer.offset; offset < end; offset = slices.back().end()) {
      const Bytes to_chunk_end = round_up(chunk_size - (offset % chunk_size), transfer.stored.size);
      slices.push_back({&transfer, offset, std::min(to_chunk_end, end - offset)});
    }
  }
  std::ranges::sort(slices, {}, &Slice::offset);
  return slices;
}

std::vector<std::span<Slice>> group_by_chunk(std::span<Slice> slices) {
  std::vector<std::span<Slice>> chunks;
  for (; !slices.empty(); slices = slices.subspan(chunks.back().size())) {
    const auto is_later = [&](const Slice& slice) { return slice.chunk() != slices[0].chunk(); };
    chunks.emplace_back(slices.begin(), std::ranges::find_if(slices, is_later));
  }
  return chunks;
}

/// `bytes` are the slice's next bytes, from `offset` in the file.
void store_and_checksum(Slice& slice, Bytes offset, std::span<const std::byte> bytes) {
  const auto& [start, size, stored, target] = *slice.transfer;
  if (std::byte* const destination = target ? target->contiguous_data(stored) : nullptr) {
    slice.crc = copy_with_crc32(bytes, destination + (offset - start), slice.crc);
    return;
  }
  slice.crc = crc32(bytes, slice.crc);
  if (target) target->scatter((offset - start) / stored.size, bytes, stored);
}

void load_chunk(const Reader& file, const Reader::UncachedRead& read_uncached,
                std::span<Slice> slices, std::span<std::byte> buffer) {
  const Bytes start = round_down(slices.front().offset, io_alignment);
  const Bytes size = std::ranges::max(slices, {}, &Slice::end).end() - start;
  const bool is_cached = file.is_cached(start, size);
  if (!is_cached) read_uncached(start, size, buffer);
  for (Slice& slice : slices) {
    for (Bytes offset = slice.offset; offset < slice.end(); offset += cpu_cache_block_size) {
      const Bytes length = std::min(cpu_cache_block_size, slice.end() - offset);
      const auto bytes = subspan(buffer, is_cached ? 0 : offset - start, length);
      if (is_cached) file.read_cached(offset, bytes);
      store_and_checksum(slice, offset, bytes);
    }
  }
}

}  // namespace

std::vector<Crc> Loader::run(const Reader& file, std::span<const Transfer> transfers) {
  std::vector<Slice> slices = split_into_slices(transfers);
  const auto chunks = group_by_chunk(slices);
  const auto read_uncached = file.open_uncached();
  std::atomic<std::size_t> next = 0;
  std::atomic<Bytes> unreported = 0;

  const auto stop_all_on_error = [&](const auto& work) {
    try {
      work();
    } catch (...) {
      next = chunks.size();
      throw;
    }
  };
  const auto load_chunks = [&](Bytes thread) {
    stop_all_on_error([&] {
      const auto buffer = subspan(buffer_.bytes(), thread * thread_buffer_size, thread_buffer_size);
      for (std::size_t n = next++; n < chunks.size(); n = next++) {
        load_chunk(file, read_uncached, chunks[n], buffer);
        for (const Slice& slice : chunks[n]) unreported += slice.size;
      }
    });
  };

  std::vector<std::future<void>> threads;  // their destructors wait
  const auto policy = chunks.size() > 1 ? std::launch::async : std::launch::deferred;
  stop_all_on_error([&] {
    for (Bytes thread = 0; thread < std::min(max_threads, std::ssize(chunks)); ++thread) {
      threads.push_back(std::async(policy, load_chunks, thread));
    }
    for (auto& thread : threads) {
      while (thread.wait_for(ProgressMeter::interval) == std::future_status::timeout) {
        progress_.advance(unreported.exchange(0));
      }
      thread.get();
    }
  });
  progress_.advance(unreported);

  std::vector<Crc> crcs(transfers.size());
  for (const Slice& slice : slices) {
    Crc& crc = crcs[static_cast<std::size_t>(slice.transfer - transfers.data())];
    crc = combine_crcs(crc, slice.crc, slice.size);
  }
  return crcs;
}

}  // namespace lowtide
