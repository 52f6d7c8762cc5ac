#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <tuple>

#include "monitor/fit/prediction/trace.h"

namespace lowtide::fit::prediction {

/// Which of two free blocks of one size torch takes. Older releases compare only the addresses,
/// which the driver hands out from the top down.
enum class TieBreak : std::uint8_t { oldest_segment, lowest_address };

/// Decides as torch's caching allocator does (c10/cuda/CUDACachingAllocator.cpp). It leaves out
/// `roundup_power2_divisions` and `garbage_collection_threshold`.
class AllocatorModel {
 public:
  using Address = std::int64_t;

  AllocatorModel(const AllocatorSettings& settings, TieBreak tie_break, Bytes room);

  /// Nothing where torch raises OutOfMemoryError.
  std::optional<Address> allocate(Bytes requested, std::int64_t stream);
  void free(Address address);
  void empty_cache();

  [[nodiscard]] Bytes reserved() const { return reserved_; }

 private:
  enum class State : std::uint8_t { used, free, unmapped };

  struct Pool {
    std::int64_t stream = 0;
    bool is_small = false;

    auto operator<=>(const Pool&) const = default;
  };

  struct Block {
    Bytes size = 0;
    Address segment = 0;
    Pool pool;
    State state = State::free;
  };

  using Blocks = std::map<Address, Block>;
  using BlockIterator = Blocks::iterator;
  using FreeBlocks = std::set<std::tuple<Bytes, Address>>;

  // These return a free block, or the end of `blocks_`.
  BlockIterator find_cached(Pool pool, Bytes size);
  BlockIterator reserve(Pool pool, Bytes size);
  BlockIterator expand(Pool pool, Bytes size);

  BlockIterator find_expandable(Pool pool, Bytes size);
  BlockIterator add_segment(Pool pool, Bytes size, State state);
  bool release_oversize(Pool pool, Bytes size);
  void release(BlockIterator block);

  BlockIterator next_in_segment(BlockIterator block);
  BlockIterator previous_in_segment(BlockIterator block);
  [[nodiscard]] bool is(BlockIterator block, State state) const;
  BlockIterator split(BlockIterator block, Bytes size);       // returns the second part
  BlockIterator set_state(BlockIterator block, State state);  // merges it with like neighbours
  void list(BlockIterator block);
  void unlist(BlockIterator block);

  AllocatorSettings settings_;
  TieBreak tie_break_;
  Bytes room_;
  Bytes reserved_ = 0;
  Address next_segment_ = 0;
  std::map<Address, Bytes> segments_;
  Blocks blocks_;
  std::map<Pool, FreeBlocks> free_;
};

/// Whether the job of `trace` would get through on `room`, if its allocations had these `sizes`.
bool replay_fits(const Trace& trace, std::span<const Bytes> sizes, TieBreak tie_break, Bytes room);

/// The most that is in use at once, without workspaces. No allocator could do with less.
Bytes least_room(const Trace& trace, std::span<const Bytes> sizes);

/// How many allocations the model puts elsewhere than torch did.
std::size_t count_misplaced(const Trace& trace, TieBreak tie_break);

/// The rule of the torch that made the trace, as its addresses show.
TieBreak tie_break_of(const Trace& trace);

}  // namespace lowtide::fit::prediction
