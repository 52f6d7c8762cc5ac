#include "platform/linux/children/namespaces.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/capability.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "platform/linux/children/starting.h"
#include "platform/linux/file_descriptor.h"
#include "platform/linux/procfs.h"

namespace lowtide {
namespace {

/// A container may let root mount, and still not let it start a network interface.
bool may_configure_network() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return ::syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & (1U << unsigned{CAP_NET_ADMIN})) != 0;
}

void enter_user_and_mount_namespaces() {
  const auto user = fmt::format("{0} {0} 1", ::geteuid());
  const auto group = fmt::format("{0} {0} 1", ::getegid());
  if (::unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) {
    throw SystemError("cannot make a user namespace", last_error());
  }
  for (const auto& [path, text] : {std::pair{"/proc/self/setgroups", "deny"},
                                   {"/proc/self/uid_map", user.c_str()},
                                   {"/proc/self/gid_map", group.c_str()}}) {
    const File file(::open(path, O_WRONLY | O_CLOEXEC));
    throw_on_error(file ? file.write(text) : last_error(), "cannot write", path);
  }
}

void start_loopback() {
  const File socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{};
  std::ranges::copy(std::string_view("lo"), std::begin(request.ifr_name));
  request.ifr_flags = IFF_UP;
  if (!socket || ::ioctl(fd_of(socket), SIOCSIFFLAGS, &request) != 0) {
    throw SystemError("cannot start the loopback interface", last_error());
  }
}

}  // namespace

void enter_mount_namespace(Network network) {
  const bool lacks_privilege = network == Network::offline && !may_configure_network();
  if (lacks_privilege || ::unshare(CLONE_NEWNS) != 0) enter_user_and_mount_namespaces();
  throw_on_error(error_from(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr)),
                 "cannot remount", "/");
}

std::set<fs::path> bound_sockets() {
  const auto table = read_or_empty("/proc/net/unix");
  std::set<fs::path> sockets;
  for (const auto line : split(table, "\n")) {
    std::error_code error;
    const auto start = line.find(" /");
    if (start == std::string_view::npos) continue;
    auto socket = fs::canonical(line.substr(start + 1), error);
    if (!error && fs::is_socket(socket, error)) sockets.insert(std::move(socket));
  }
  return sockets;
}

bool serves_user_lookups(const fs::path& socket) {
  constexpr std::array folders{"/var/run/nscd",       "/var/run/nslcd",      "/var/lib/sss/pipes",
                               "/run/systemd/userdb", "/run/samba/winbindd", "/run/winbindd"};
  return std::ranges::any_of(folders, [&](const char* folder) {
    std::error_code ignored;
    return fs::canonical(folder, ignored) == socket.parent_path();
  });
}

void close_network(const std::set<fs::path>& sockets) {
  // A network namespace hides abstract sockets, but not those that have a path.
  for (const auto& socket : sockets) {
    std::error_code ignored;
    if (serves_user_lookups(socket) || !fs::is_socket(socket, ignored)) continue;
    const auto error = error_from(::mount("/dev/null", socket.c_str(), nullptr, MS_BIND, nullptr));
    if (fs::is_socket(socket, ignored)) throw_on_error(error, "cannot cover", socket);
  }
  if (::unshare(CLONE_NEWNET | CLONE_NEWUTS) != 0) {
    throw SystemError("cannot make a network namespace", last_error());
  }
  start_loopback();
  // Ranks find each other by the host's name. The real one may need DNS, or stand for an address
  // that is now out of reach.
  constexpr std::string_view name = "localhost";
  if (::sethostname(name.data(), name.size()) != 0) {
    throw SystemError("cannot set the host's name", last_error());
  }
}

void close_network_if_allowed() {
  const auto go_offline = [] {
    enter_mount_namespace(Network::offline);
    close_network(bound_sockets());
  };
  try {
    try_in_child(go_offline);
  } catch (const Error&) {
    return;
  }
  go_offline();
}

void try_in_child(const std::function<void()>& action) {
  Pipe failure;
  const Pid child = fork_or_throw();
  if (child == 0) {
    try {
      action();
    } catch (const std::exception& error) {
      std::ignore = failure.write_end.write(error.what());
      ::_exit(1);
    }
    std::ignore = failure.write_end.write("\n");
    ::_exit(0);
  }
  failure.write_end = File();
  std::string reason(PIPE_BUF, '\0');
  const auto length = ::read(fd_of(failure.read_end), reason.data(), reason.size());
  ::waitpid(child, nullptr, 0);
  if (length <= 0) throw Error("the attempt to make one was killed");
  reason.resize(static_cast<std::size_t>(length));
  if (reason != "\n") throw Error(reason);
}

}  // namespace lowtide
