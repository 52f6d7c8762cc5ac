#include "simulated_gpu/model/communicator.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "simulated_gpu/model/status.h"

namespace simulated_gpu {
namespace {

// NCCL's memory is an estimate. For each channel to a peer, NCCL allocates 10 MiB and 2 MiB
// (github.com/NVIDIA/nccl/issues/1685). On A100s with NVLink, which get 24 channels, a communicator
// took 544 MB with two ranks and 688 with more (issues/964); the constants reproduce those.
constexpr std::size_t bytes_of_a_channel = 12 * MiB;
constexpr std::size_t bytes_of_a_communicator = 256 * MiB;
constexpr std::size_t collective_channels_with_nvlink = 24;
constexpr std::size_t peer_channels_with_nvlink = 32;
constexpr std::size_t channels_with_pcie = 4;

std::array<std::size_t, max_cards> bytes_by_device{};

/// V100, A100, H100, B200 and their kin.
bool has_nvlink(const Settings& card) {
  return card.major == 10 || (card.minor == 0 && card.major >= 7 && card.major <= 9);
}

/// What one rank asks of one split.
struct SplitRequest {
  std::uint64_t split = 0;
  int color = 0;
  int key = 0;
  std::int64_t rank = 0;
};

std::uint64_t derive_id(std::uint64_t parent, std::uint64_t number) {
  return std::hash<std::string>()(std::to_string(parent) + '/' + std::to_string(number));
}

std::vector<SplitRequest> await_requests(int file, std::uint64_t split, int ranks) {
  std::vector<SplitRequest> requests;
  for (off_t offset = 0; std::ssize(requests) < ranks;) {
    SplitRequest request;
    if (::pread(file, &request, sizeof request, offset) != sizeof request) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      continue;
    }
    offset += sizeof request;
    if (request.split == split) requests.push_back(request);
  }
  return requests;
}

std::shared_ptr<const int> open_shared(const MeetingPlace& place) {
  const auto path = "/proc/" + std::to_string(place.process) + "/fd/" + std::to_string(place.file);
  const int file = place.process == 0 ? -1 : ::open(path.c_str(), O_RDWR | O_APPEND | O_CLOEXEC);
  return {new int(file), [](const int* opened) {
            if (*opened >= 0) ::close(*opened);
            delete opened;
          }};
}

}  // namespace

MeetingPlace MeetingPlace::create() {
  const int file = ::memfd_create("simulated-nccl", MFD_CLOEXEC);
  if (file < 0) die_of_errno("make a file for NCCL's ranks");
  return {.process = ::getpid(), .file = file};
}

Communicator::Communicator(const MeetingPlace& place, int size, int rank, int device)
    : meeting_file_(open_shared(place)), size_(size), rank_(rank), device_(device) {}

void Communicator::charge_for_collectives(Runtime& cuda) {
  const auto channels =
      has_nvlink(cuda.settings()) ? collective_channels_with_nvlink : channels_with_pcie;
  const auto ring = size_ > 1 ? channels * bytes_of_a_channel : 0;
  const auto tree = size_ > 2 ? ring / 2 : 0;
  charge(cuda, bytes_of_a_communicator + ring + tree);
}

void Communicator::charge_for_peer(Runtime& cuda, int peer) {
  if (peer == rank_ || peers_.contains(peer)) return;
  const auto channels =
      has_nvlink(cuda.settings()) ? peer_channels_with_nvlink : channels_with_pcie;
  charge(cuda, channels * bytes_of_a_channel);
  peers_.insert(peer);
}

void Communicator::charge(Runtime& cuda, std::size_t bytes) {
  cuda.charge(device_, bytes);
  charged_ += bytes;
  auto& on_device = bytes_by_device[static_cast<std::size_t>(device_)];
  on_device += bytes;
  most_communicator_bytes = std::max(most_communicator_bytes, on_device);
}

void Communicator::refund(Runtime& cuda) {
  bytes_by_device[static_cast<std::size_t>(device_)] -= charged_;
  if (charged_ != 0) cuda.refund(device_, std::exchange(charged_, 0));
}

std::unique_ptr<Communicator> Communicator::split(int color, int key) {
  const SplitRequest own{
      .split = derive_id(id_, ++splits_), .color = color, .key = key, .rank = rank_};
  require(::write(*meeting_file_, &own, sizeof own) == sizeof own, Status::illegal_state);
  if (color < 0) return nullptr;
  auto members = await_requests(*meeting_file_, own.split, size_);
  std::erase_if(members, [&](const SplitRequest& other) { return other.color != color; });
  const auto earlier = std::ranges::count_if(members, [&](const SplitRequest& other) {
    return std::tie(other.key, other.rank) < std::tie(own.key, own.rank);
  });
  auto part = std::make_unique<Communicator>(MeetingPlace{}, static_cast<int>(members.size()),
                                             static_cast<int>(earlier), device_);
  part->meeting_file_ = meeting_file_;
  part->id_ = derive_id(own.split, static_cast<std::uint64_t>(color));
  return part;
}

}  // namespace simulated_gpu
