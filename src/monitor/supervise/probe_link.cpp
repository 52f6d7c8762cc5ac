#include "monitor/supervise/probe_link.h"

#include <fmt/format.h>

#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "monitor/recording/codec.h"
#include "monitor/recording/secrets.h"
#include "monitor/supervise/source_quoter.h"
#include "platform/child_process.h"
#include "platform/folder.h"
#include "platform/machine.h"
#include "platform/process.h"

namespace lowtide {
namespace {

constexpr std::string_view folder_prefix = "lowtide-probe-";
constexpr const char* claim_name = "claim";  // locked by the watcher; "<boot id> <process group>"

/// Where a build puts it, or else an installation. The probe says so if it is missing.
fs::path fix_library_path() {
  const char* name = this_os == Os::windows ? "lowtide_fix.dll" : "liblowtide_fix.so";
  const fs::path programs = current_program().parent_path();
  if (path_exists(programs / name)) return programs / name;
  return programs.parent_path() / "lib" / "lowtide" / name;
}

void write_private_file(const fs::path& path, std::string_view text) {
  const File file(path, OpenMode::create, private_permissions);
  throw_on_error(file ? file.write(text) : file.open_error(), "cannot write", path);
}

void write_probe(const fs::path& folder) {
  for (const auto& [name, text] : probe_files()) {
    const fs::path path = folder / name;
    std::error_code reported_by_open;
    fs::create_directories(path.parent_path(), reported_by_open);
    write_private_file(path, text);
  }
}

/// The text is written only under the lock, and a folder without the text never looks abandoned.
File write_claim(const fs::path& folder, const std::string& boot_id) {
  File claim(folder / claim_name, OpenMode::create, private_permissions);
  if (claim && !claim.lock()) {
    std::ignore = claim.write(fmt::format("{} {}", boot_id, current_process_group()));
  }
  return claim;
}

/// A free lock is not enough: another machine's lock may be invisible, and a job that has outlived
/// its watcher may still import from the folder.
bool is_abandoned(const fs::path& folder, const std::string& boot_id) {
  if (!is_own_folder(folder)) return false;
  const auto text = read_file(folder / claim_name).value_or("");
  const auto words = split(text);
  if (words.size() != 2 || words[0] != boot_id) return false;
  const File claim(folder / claim_name, OpenMode::read);
  return claim && claim.lock_state() == LockState::free &&
         is_process_group_gone(static_cast<Pid>(parse_integer(words[1]).value_or(0)));
}

void remove_abandoned(const fs::path& parent, const std::string& boot_id) {
  try {
    for (const auto& name : names_in(parent)) {
      if (name.starts_with(folder_prefix) && is_abandoned(parent / name, boot_id)) {
        remove_tree(parent / name);
      }
    }
  } catch (const SystemError&) {
    return;  // some machines let nobody list /tmp
  }
}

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

ProbeFolder::ProbeFolder() : path_(make_private_folder(folder_prefix)) {
  if (const auto boot_id = read_system_info().boot_id) {
    remove_abandoned(path_.parent_path(), *boot_id);
    claim_ = write_claim(path_, *boot_id);
  }
  try {
    write_probe(path_);
  } catch (const Error&) {
    remove();
    throw;
  }
}

void ProbeFolder::remove() {
  claim_ = File();  // NFS cannot remove a folder with an open file
  remove_tree(path_);
}

ProbeLink::ProbeLink(const std::optional<fs::path>& run_folder) {
  if (!run_folder) return;
  write_private_file(folder_.path() / "run-folder", normal_path(*run_folder).string());
}

std::string ProbeLink::address() const {
  return fmt::format("{}:{}", socket_.address(), folder_.path().string());
}

std::vector<std::string> ProbeLink::inject(std::vector<std::string> environment, bool fix,
                                           bool watch_inputs,
                                           const std::optional<fs::path>& rescue_folder) const {
  const auto python_path = take_variable(environment, "PYTHONPATH");
  for (const char* name : {"LOWTIDE_PROBE", "LOWTIDE_FIX", "LOWTIDE_INPUTS", "LOWTIDE_RESCUE"}) {
    take_variable(environment, name);
  }
  if (fix) environment.push_back("LOWTIDE_FIX=" + fix_library_path().string());
  if (watch_inputs) environment.emplace_back("LOWTIDE_INPUTS=1");
  if (rescue_folder) environment.push_back("LOWTIDE_RESCUE=" + rescue_folder->string());
  const std::string folder = folder_.path().string();
  environment.push_back("LOWTIDE_PROBE=" + address());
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
  return Received{std::move(*message), std::move(datagram->reply_address),
                  locations_in(datagram->text)};
}

void ProbeLink::reply(const Received& to, const ProbeReply& reply) const {
  socket_.reply(to.reply_address, encode(reply));
}

}  // namespace lowtide
