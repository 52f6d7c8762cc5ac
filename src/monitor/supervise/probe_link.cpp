#include "monitor/supervise/probe_link.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

#include "base/error.h"
#include "monitor/recording/codec.h"
#include "monitor/supervise/masking.h"

namespace lowtide {
namespace {

constexpr std::size_t longest_message = std::size_t{64} * 1024;

/// Binds to an address that the kernel picks in the abstract namespace, and returns its name.
std::string bind_anywhere(const Fd& socket) {
  ProbeLink::Sender bound{.address = {.sun_family = AF_UNIX}, .length = sizeof(sockaddr_un)};
  auto* address = reinterpret_cast<sockaddr*>(&bound.address);
  const int on = 1;
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
      ::bind(socket.get(), address, sizeof(sa_family_t)) != 0 ||
      ::getsockname(socket.get(), address, &bound.length) != 0) {
    throw SystemError("cannot open a socket", errno);
  }
  return {&bound.address.sun_path[1], bound.length - offsetof(sockaddr_un, sun_path) - 1};
}

/// Removes `name` from the environment and returns what it was.
std::string take_variable(std::vector<std::string>& environment, const std::string& name) {
  std::string value;
  std::erase_if(environment, [&](const std::string& entry) {
    const bool matches = entry.starts_with(name + "=");
    if (matches) value = entry.substr(name.size() + 1);
    return matches;
  });
  return value;
}

}  // namespace

ProbeLink::ProbeLink()
    : socket_(::socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)),
      address_(bind_anywhere(socket_)),
      buffer_(longest_message, '\0') {}

std::vector<std::string> ProbeLink::inject(std::vector<std::string> environment,
                                           const Duties& duties) const {
  const auto python_path = take_variable(environment, "PYTHONPATH");
  for (const char* name : {"LOWTIDE_PROBE", "LOWTIDE_FIX", "LOWTIDE_RESCUE"})
    take_variable(environment, name);
  if (duties.fix) environment.emplace_back("LOWTIDE_FIX=1");
  if (duties.rescue_to) environment.push_back("LOWTIDE_RESCUE=" + duties.rescue_to->string());
  environment.push_back(fmt::format("LOWTIDE_PROBE={}:{}", address_, folder_.path().string()));
  // An empty entry would put the working directory on the path.
  environment.push_back("PYTHONPATH=" + folder_.path().string() +
                        (python_path.empty() ? "" : ":" + python_path));
  return environment;
}

std::optional<ProbeLink::Received> ProbeLink::receive() {
  Sender sender;
  iovec data{buffer_.data(), buffer_.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
  msghdr header{.msg_name = &sender.address,
                .msg_namelen = sizeof sender.address,
                .msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
  const auto size = ::recvmsg(socket_.get(), &header, 0);
  if (size < 0) return std::nullopt;
  sender.length = header.msg_namelen;
  if ((static_cast<unsigned>(header.msg_flags) & MSG_TRUNC) != 0)
    throw Error("it is longer than 64 KiB");

  auto record = decode({buffer_.data(), static_cast<std::size_t>(size)});
  auto* message = record ? std::get_if<ProbeMessage>(&*record) : nullptr;
  const cmsghdr* attached = CMSG_FIRSTHDR(&header);
  if (message == nullptr || attached == nullptr) throw Error("it is not from a probe");
  if (message->protocol != probe_protocol) throw Error("it is from another release of lowtide");
  // The kernel's word on the sender: it cannot be forged, and it is in our pid namespace.
  ucred credentials{};
  std::memcpy(&credentials, CMSG_DATA(attached), sizeof credentials);
  message->pid = credentials.pid;
  mask_secrets_in(*message);
  return Received{std::move(*message), sender};
}

void ProbeLink::reply(const Sender& sender, const ProbeReply& reply) const {
  if (sender.length <= sizeof(sa_family_t)) return;  // it has no address, so it is not waiting
  const auto line = encode(reply);
  ::sendto(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL,
           reinterpret_cast<const sockaddr*>(&sender.address), sender.length);
}

}  // namespace lowtide
