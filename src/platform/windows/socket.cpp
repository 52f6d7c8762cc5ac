// Windows has no local datagrams that name their sender. So each message is one connection to a
// named pipe, which a thread accepts and reads.

#include "platform/socket.h"

#include <fmt/format.h>

#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "platform/windows/security.h"
#include "platform/windows/win32.h"

namespace lowtide {
namespace {

constexpr int listening_instances = 16;
constexpr std::size_t max_waiting_messages = 1024;
constexpr DWORD max_reply_size = 4096;
constexpr ULONG_PTR key_to_stop = 0;

}  // namespace

/// A connection always has exactly one operation that is under way, or whose result waits in the
/// completion port.
struct PipeConnection {
  enum class Awaits : std::uint8_t { client, message, hang_up };

  OwnedHandle pipe;
  Awaits awaits = Awaits::client;
  OVERLAPPED operation{};
  std::string buffer;
  std::optional<Pid> sender;
};

struct PipeMessage {
  std::string text;
  bool is_truncated = false;
  std::optional<Pid> sender;
  ULONG_PTR connection = 0;
};

struct DatagramSocket::Native {
  Native(const std::string& address, std::size_t max_size)
      : name(widen(R"(\\.\pipe\)" + address)), max_message_size(static_cast<DWORD>(max_size)) {
    // The flag refuses a name that somebody else has taken first.
    if (!port || !has_messages || !listen(FILE_FLAG_FIRST_PIPE_INSTANCE)) {
      throw SystemError("cannot open a pipe", last_error());
    }
    for (int count = 1; count < listening_instances; ++count) listen();
    thread = std::thread([this] { serve(); });
  }

  ~Native() {
    ::PostQueuedCompletionStatus(port.get(), 0, key_to_stop, nullptr);
    thread.join();
  }

  bool listen(DWORD flags = 0) {
    auto pipe = own(::CreateNamedPipeW(
        name.c_str(), flags | PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED,
        PIPE_TYPE_MESSAGE | PIPE_READMODE_MESSAGE | PIPE_REJECT_REMOTE_CLIENTS,
        PIPE_UNLIMITED_INSTANCES, max_reply_size, max_message_size, 0, private_security()));
    const ULONG_PTR key = ++last_key;
    if (!pipe || ::CreateIoCompletionPort(pipe.get(), port.get(), key, 0) == nullptr) return false;
    PipeConnection& connection = connections[key];
    connection.pipe = std::move(pipe);
    if (!::ConnectNamedPipe(connection.pipe.get(), &connection.operation) &&
        ::GetLastError() != ERROR_IO_PENDING) {  // a client was quicker
      ::PostQueuedCompletionStatus(port.get(), 0, key, &connection.operation);
    }
    return true;
  }

  void serve() {
    for (bool is_stopping = false; !is_stopping || !connections.empty();) {
      DWORD size = 0;
      ULONG_PTR key = key_to_stop;
      OVERLAPPED* operation = nullptr;
      const bool succeeded =
          ::GetQueuedCompletionStatus(port.get(), &size, &key, &operation, INFINITE);
      const DWORD error = succeeded ? ERROR_SUCCESS : ::GetLastError();
      const std::scoped_lock lock(mutex);
      if (key == key_to_stop) {
        is_stopping = true;
        for (auto& [other_key, connection] : connections) connection.pipe.reset();
      } else if (is_stopping || !advance(key, size, error)) {
        connections.erase(key);
      }
    }
  }

  /// Starts the operation after the one that has finished. False if there is none.
  bool advance(ULONG_PTR key, DWORD size, DWORD error) {
    using enum PipeConnection::Awaits;
    PipeConnection& connection = connections.at(key);
    if (connection.awaits == client) {
      listen();
      if (ULONG pid = 0; ::GetNamedPipeClientProcessId(connection.pipe.get(), &pid)) {
        connection.sender = static_cast<Pid>(pid);
      }
      connection.buffer.resize(max_message_size);
      connection.awaits = message;
    } else if (connection.awaits == message && (error == 0 || error == ERROR_MORE_DATA)) {
      if (messages.size() < max_waiting_messages) {
        messages.push_back({connection.buffer.substr(0, size), error != 0, connection.sender, key});
      }
      ::SetEvent(has_messages.get());
      connection.awaits = hang_up;
    } else {
      return false;
    }
    connection.operation = {};
    return ::ReadFile(connection.pipe.get(), connection.buffer.data(), max_message_size, nullptr,
                      &connection.operation) ||
           ::GetLastError() == ERROR_IO_PENDING || ::GetLastError() == ERROR_MORE_DATA;
  }

  const std::wstring name;
  const DWORD max_message_size;
  const OwnedHandle port = own(::CreateIoCompletionPort(INVALID_HANDLE_VALUE, nullptr, 0, 1));
  const OwnedHandle has_messages = own(::CreateEventW(nullptr, TRUE, FALSE, nullptr));
  const OwnedHandle has_replied = own(::CreateEventW(nullptr, TRUE, FALSE, nullptr));
  std::string received;  // the text that receive() last returned

  std::mutex mutex;  // for the rest
  ULONG_PTR last_key = key_to_stop;
  std::map<ULONG_PTR, PipeConnection> connections;
  std::deque<PipeMessage> messages;
  std::thread thread;
};

DatagramSocket::DatagramSocket(std::size_t max_message_size)
    : address_(fmt::format("lowtide-{}-{:08x}", ::GetCurrentProcessId(), std::random_device()())),
      native_(std::make_shared<Native>(address_, max_message_size)) {}

EventSource DatagramSocket::events() const {
  return EventSource{reinterpret_cast<std::intptr_t>(native_->has_messages.get())};
}

std::optional<DatagramSocket::Datagram> DatagramSocket::receive() {
  const std::scoped_lock lock(native_->mutex);
  if (native_->messages.empty()) {
    ::ResetEvent(native_->has_messages.get());
    return std::nullopt;
  }
  PipeMessage message = std::move(native_->messages.front());
  native_->messages.pop_front();
  native_->received = std::move(message.text);
  return Datagram{native_->received, message.is_truncated, message.sender,
                  std::to_string(message.connection)};
}

void DatagramSocket::reply(const std::string& reply_address, std::string_view text) const {
  const std::scoped_lock lock(native_->mutex);
  const auto key = static_cast<ULONG_PTR>(parse_integer(reply_address).value_or(0));
  const auto found = native_->connections.find(key);
  if (found == native_->connections.end()) return;
  HANDLE pipe = found->second.pipe.get();
  // The event's lowest bit keeps the write out of the completion port.
  const auto event = reinterpret_cast<std::uintptr_t>(native_->has_replied.get()) | 1U;
  OVERLAPPED write{};
  write.hEvent = reinterpret_cast<HANDLE>(event);
  DWORD written = 0;
  if (!::WriteFile(pipe, text.data(), static_cast<DWORD>(text.size()), nullptr, &write) &&
      ::GetLastError() == ERROR_IO_PENDING) {
    ::CancelIoEx(pipe, &write);
    ::GetOverlappedResult(pipe, &write, &written, TRUE);
  }
}

}  // namespace lowtide
