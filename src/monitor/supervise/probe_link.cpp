#include "monitor/supervise/probe_link.h"

#include <fmt/format.h>

#include "base/error.h"
#include "monitor/recording/codec.h"
#include "monitor/recording/secrets.h"
#include "platform/environment.h"

namespace lowtide {
namespace {

/// Removes `name` from the environment and returns its value.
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

std::vector<std::string> ProbeLink::inject(std::vector<std::string> environment,
                                           const ProbeOptions& options) const {
  const auto python_path = take_variable(environment, "PYTHONPATH");
  for (const char* name : {"LOWTIDE_PROBE", "LOWTIDE_FIX", "LOWTIDE_RESCUE"}) {
    take_variable(environment, name);
  }
  if (options.fix) environment.emplace_back("LOWTIDE_FIX=1");
  if (options.rescue_folder) {
    environment.push_back("LOWTIDE_RESCUE=" + options.rescue_folder->string());
  }
  const std::string folder = folder_.path().string();
  environment.push_back(fmt::format("LOWTIDE_PROBE={}:{}", socket_.address(), folder));
  // An empty entry would put the working directory on the path.
  environment.push_back("PYTHONPATH=" + folder +
                        (python_path.empty() ? "" : path_list_separator + python_path));
  return environment;
}

std::optional<ProbeLink::Received> ProbeLink::receive() {
  auto datagram = socket_.receive();
  if (!datagram) return std::nullopt;
  if (datagram->is_truncated) throw Error("it is longer than 64 KiB");
  auto record = decode(datagram->text);
  auto* message = record ? std::get_if<ProbeMessage>(&*record) : nullptr;
  if (message == nullptr || !datagram->sender) throw Error("it is not from a probe");
  message->pid = *datagram->sender;
  mask_secrets_in(*message);
  return Received{std::move(*message), std::move(datagram->reply_address)};
}

void ProbeLink::reply(const Received& to, const ProbeReply& reply) const {
  socket_.reply(to.reply_address, encode(reply));
}

}  // namespace lowtide
