#include "monitor/fit/prediction/allocator_model.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

namespace lowtide::fit::prediction {
namespace {

// torch's constants, from c10/core/AllocatorConfig.h.
constexpr Bytes min_block = 512;
constexpr Bytes largest_small_block = MiB;
constexpr Bytes small_segment = 2 * MiB;
constexpr Bytes large_segment = 20 * MiB;
constexpr Bytes smallest_with_own_segment = 10 * MiB;
constexpr Bytes segment_unit = 2 * MiB;

constexpr Bytes top_address = max_bytes;
constexpr Bytes ample_room = 16 * KiB * GiB;

Bytes segment_size_for(Bytes size) {
  if (size <= largest_small_block) return small_segment;
  return size < smallest_with_own_segment ? large_segment : round_up(size, segment_unit);
}

/// What an expandable segment maps at a time.
Bytes page_size(bool is_small) {
  return is_small ? small_segment : large_segment;
}

/// Returns false at the first failure that would reach the job.
template <typename OnPlaced>
bool replay(const Trace& trace, std::span<const Bytes> sizes, AllocatorModel model,
            OnPlaced on_placed) {
  std::vector<std::optional<AllocatorModel::Address>> addresses(sizes.size());
  std::set<std::int64_t> plans_without_workspace;
  for (const auto [kind, index] : trace.events) {
    if (kind == Event::Kind::empty_cache) {
      model.empty_cache();
      continue;
    }
    const Allocation& allocation = trace.allocations[index];
    auto& address = addresses[index];
    if (kind == Event::Kind::free) {
      if (address) model.free(*address);
    } else if (!allocation.plan || !plans_without_workspace.contains(*allocation.plan)) {
      address = model.allocate(sizes[index], allocation.stream);
      if (address) {
        on_placed(allocation, *address);
      } else if (allocation.plan) {
        plans_without_workspace.insert(*allocation.plan);
      } else {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

AllocatorModel::AllocatorModel(const AllocatorSettings& settings, TieBreak tie_break, Bytes room)
    : settings_(settings), tie_break_(tie_break), room_(std::min(room, settings.limit)) {}

std::optional<AllocatorModel::Address> AllocatorModel::allocate(Bytes requested,
                                                                std::int64_t stream) {
  const Bytes size = std::max(round_up(requested, min_block), min_block);
  const Pool pool{stream, size <= largest_small_block};
  auto block = find_cached(pool, size);
  if (block == blocks_.end()) block = reserve(pool, size);
  if (block == blocks_.end() && release_oversize(pool, size)) block = reserve(pool, size);
  if (block == blocks_.end()) {
    empty_cache();
    block = reserve(pool, size);
  }
  if (block == blocks_.end()) return std::nullopt;

  const Bytes rest = block->second.size - size;
  const bool splits = pool.is_small || settings_.expandable_segments
                          ? rest >= min_block
                          : size < settings_.max_split_size && rest > largest_small_block;
  if (splits) split(block, size);
  return set_state(block, State::used)->first;
}

void AllocatorModel::free(Address address) {
  set_state(blocks_.find(address), State::free);
}

void AllocatorModel::empty_cache() {
  std::vector<Address> cached;
  for (const FreeBlocks& blocks : std::views::values(free_)) {
    for (const auto& [size, address] : blocks) cached.push_back(address);
  }
  for (const Address address : cached) release(blocks_.find(address));
}

AllocatorModel::BlockIterator AllocatorModel::find_cached(Pool pool, Bytes size) {
  const FreeBlocks& cached = free_[pool];
  auto best = cached.lower_bound({size, 0});
  if (best == cached.end()) return blocks_.end();
  const auto place_of = [&](auto entry) { return blocks_.find(std::get<1>(*entry)); };
  if (settings_.expandable_segments) {
    // A block that can grow counts as the size that it could reach.
    const auto reach = [&](auto entry) {
      const auto next = next_in_segment(place_of(entry));
      return std::get<0>(*entry) + (is(next, State::unmapped) ? next->second.size : 0);
    };
    while (std::next(best) != cached.end() && reach(std::next(best)) < reach(best)) ++best;
  }
  const Bytes too_large =
      size < settings_.max_split_size ? settings_.max_split_size : size + large_segment;
  return std::get<0>(*best) < too_large ? place_of(best) : blocks_.end();
}

AllocatorModel::BlockIterator AllocatorModel::reserve(Pool pool, Bytes size) {
  const Bytes segment_size = segment_size_for(size);
  if (reserved_ + segment_size > settings_.limit) return blocks_.end();
  if (settings_.expandable_segments) return size <= room_ ? expand(pool, size) : blocks_.end();
  if (reserved_ + segment_size > room_) return blocks_.end();
  reserved_ += segment_size;
  return add_segment(pool, segment_size, State::free);
}

AllocatorModel::BlockIterator AllocatorModel::expand(Pool pool, Bytes size) {
  auto block = find_expandable(pool, size);
  while (!is(block, State::free) || block->second.size < size) {
    const bool is_mapped = is(block, State::free);
    const auto gap = is_mapped ? next_in_segment(block) : block;
    const Bytes missing = size - (is_mapped ? block->second.size : 0);
    const Bytes mapped = std::min(round_up(missing, page_size(pool.is_small)), gap->second.size);
    if (reserved_ + mapped > room_) return blocks_.end();
    reserved_ += mapped;
    if (mapped < gap->second.size) split(gap, mapped);
    block = set_state(gap, State::free);
  }
  return block;
}

/// The first run of free and unmapped blocks that is long enough.
AllocatorModel::BlockIterator AllocatorModel::find_expandable(Pool pool, Bytes size) {
  for (auto gap = blocks_.begin(); gap != blocks_.end(); ++gap) {
    if (gap->second.pool != pool || !is(gap, State::unmapped)) continue;
    const auto before = previous_in_segment(gap);
    const auto first = is(before, State::free) ? before : gap;
    Bytes length = 0;
    for (auto at = first; at != blocks_.end() && !is(at, State::used); at = next_in_segment(at)) {
      length += at->second.size;
      if (length >= size) return first;
    }
  }
  const Bytes addresses = round_up(room_ + (room_ / 8), page_size(pool.is_small));
  return add_segment(pool, addresses, State::unmapped);
}

AllocatorModel::BlockIterator AllocatorModel::add_segment(Pool pool, Bytes size, State state) {
  Address start = next_segment_;
  if (tie_break_ == TieBreak::oldest_segment) {
    next_segment_ += size;  // so that the order of addresses is that of age
  } else {
    Address end = top_address;
    for (const auto& [other, length] : std::views::reverse(segments_)) {
      if (other + length + size <= end) break;
      end = other;
    }
    start = end - size;
  }
  segments_[start] = size;
  const auto block = blocks_.emplace(start, Block{size, start, pool, state}).first;
  list(block);
  return block;
}

/// With `max_split_size`, torch first frees only as many blocks above that size as it needs.
bool AllocatorModel::release_oversize(Pool pool, Bytes size) {
  if (settings_.max_split_size == max_bytes || settings_.expandable_segments) return false;
  const FreeBlocks& cached = free_[pool];
  Bytes missing = std::max(size, settings_.max_split_size);
  if (const auto enough = cached.lower_bound({missing, 0}); enough != cached.end()) {
    release(blocks_.find(std::get<1>(*enough)));
    return true;
  }
  const std::vector largest_first(cached.rbegin(), cached.rend());
  for (const auto& [length, address] : largest_first) {
    if (missing <= 0 || length < settings_.max_split_size) break;
    missing -= length;
    release(blocks_.find(address));
  }
  return missing <= 0;
}

/// Gives the driver what it can of a free block: whole pages, or else only a whole segment.
void AllocatorModel::release(BlockIterator block) {
  const Address segment = block->second.segment;
  if (settings_.expandable_segments) {
    const Bytes page = page_size(block->second.pool.is_small);
    const Bytes offset = block->first - segment;
    const Bytes start = round_up(offset, page);
    const Bytes length = round_down(offset + block->second.size, page) - start;
    if (length <= 0) return;
    if (start > offset) block = split(block, start - offset);
    if (length < block->second.size) split(block, length);
    reserved_ -= length;
    block = set_state(block, State::unmapped);
  }
  if (block->second.size != segments_.at(segment)) return;
  if (is(block, State::free)) reserved_ -= block->second.size;
  unlist(block);
  blocks_.erase(block);
  segments_.erase(segment);
}

AllocatorModel::BlockIterator AllocatorModel::next_in_segment(BlockIterator block) {
  const auto next = std::next(block);
  const bool is_beside = next != blocks_.end() && next->second.segment == block->second.segment;
  return is_beside ? next : blocks_.end();
}

AllocatorModel::BlockIterator AllocatorModel::previous_in_segment(BlockIterator block) {
  return block->first == block->second.segment ? blocks_.end() : std::prev(block);
}

bool AllocatorModel::is(BlockIterator block, State state) const {
  return block != blocks_.end() && block->second.state == state;
}

AllocatorModel::BlockIterator AllocatorModel::split(BlockIterator block, Bytes size) {
  unlist(block);
  Block rest = block->second;
  rest.size -= size;
  block->second.size = size;
  const auto second = blocks_.emplace_hint(std::next(block), block->first + size, rest);
  list(block);
  list(second);
  return second;
}

AllocatorModel::BlockIterator AllocatorModel::set_state(BlockIterator block, State state) {
  unlist(block);
  block->second.state = state;
  if (state == State::used) return block;
  if (const auto next = next_in_segment(block); is(next, state)) {
    unlist(next);
    block->second.size += next->second.size;
    blocks_.erase(next);
  }
  if (const auto previous = previous_in_segment(block); is(previous, state)) {
    unlist(previous);
    previous->second.size += block->second.size;
    blocks_.erase(block);
    block = previous;
  }
  list(block);
  return block;
}

void AllocatorModel::list(BlockIterator block) {
  if (is(block, State::free)) free_[block->second.pool].emplace(block->second.size, block->first);
}

void AllocatorModel::unlist(BlockIterator block) {
  if (is(block, State::free)) free_[block->second.pool].erase({block->second.size, block->first});
}

bool replay_fits(const Trace& trace, std::span<const Bytes> sizes, TieBreak tie_break, Bytes room) {
  return replay(trace, sizes, {trace.settings, tie_break, room}, [](const auto&, auto) {});
}

Bytes least_room(const Trace& trace, std::span<const Bytes> sizes) {
  Bytes in_use = 0;
  Bytes most = 0;
  for (const auto [kind, index] : trace.events) {
    if (kind == Event::Kind::empty_cache || trace.allocations[index].plan) continue;
    in_use += kind == Event::Kind::allocate ? sizes[index] : -sizes[index];
    if (in_use >= max_bytes) return max_bytes;
    most = std::max(most, in_use);
  }
  return most;
}

std::size_t count_misplaced(const Trace& trace, TieBreak tie_break) {
  // The model's addresses are its own, but each must always stand for the same one of torch's.
  std::unordered_map<AllocatorModel::Address, std::int64_t> real_addresses;
  std::size_t placed = 0;
  const auto compare = [&](const Allocation& allocation, AllocatorModel::Address address) {
    const auto known = real_addresses.emplace(address, allocation.address).first;
    placed += known->second == allocation.address ? 1U : 0U;
  };
  replay(trace, trace.sizes(), {trace.settings, tie_break, ample_room}, compare);
  return trace.allocations.size() - placed;
}

TieBreak tie_break_of(const Trace& trace) {
  using enum TieBreak;
  const bool is_old =
      count_misplaced(trace, lowest_address) < count_misplaced(trace, oldest_segment);
  return is_old ? lowest_address : oldest_segment;
}

}  // namespace lowtide::fit::prediction
