// The connection to the emulator's process. opmatrix/emulator/server/wire.py is the other end.
#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <functional>
#include <mutex>
#include <set>

#include "../table.h"

namespace standin {

// A message is a list of byte strings.
using Fields = std::vector<std::string>;

inline std::string Quoted(const std::string& bytes) {
  std::string json = "\"";
  for (unsigned char byte : bytes) {
    char escape[8];
    const bool plain = byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
    json.append(escape, snprintf(escape, sizeof escape, plain ? "%c" : "\\u%04x", byte));
  }
  return json + "\"";
}

// What opmatrix/stacks/emulation.py wrote in the file that OPMATRIX_EMULATOR names.
struct EmulatorSettings {
  Fields command;
  // Each is a name, then "input", "output" or "attr" before each of its specifications.
  std::vector<Fields> op_definitions;
};

inline const EmulatorSettings* ReadEmulatorSettings(const std::string& path) {
  if (path.empty()) return nullptr;
  auto* settings = new EmulatorSettings;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const Fields field = Split(line, '\t');
    if (line == "end") return settings;
    if (field.size() < 2) break;
    if (field[0] == "command") settings->command.assign(field.begin() + 1, field.end());
    if (field[0] == "op") settings->op_definitions.emplace_back(field.begin() + 1, field.end());
  }
  Refuse("cannot read the file '" + path + "' that OPMATRIX_EMULATOR names");
}

// Null in a plain simulation.
inline const EmulatorSettings* Emulation() {
  static const EmulatorSettings* settings = ReadEmulatorSettings(Variable("OPMATRIX_EMULATOR"));
  return settings;
}

// Empty unless a user's program is being checked.
inline const std::string& FindingsFile() {
  static const auto* path = new std::string(Variable("OPMATRIX_EMULATOR_FINDINGS"));
  return *path;
}

struct Reply {
  // A TF_Code.
  int code;
  std::string message;
  // Lines of JSON: findings and gaps.
  std::string events;
  Fields values;
};

class Link {
 public:
  // Answers a question that the emulator asks while it works on a request.
  using Answer = std::function<Fields(const Fields&)>;

  static Link& Get() { return *Instance(); }

  // Held around a request, and around the reading and writing of the variables that go with it.
  std::recursive_mutex turn;
  // The ops whose kernels have run to their end since the events were last taken.
  std::set<std::string> finished_ops;

  // Returns at once, so that the emulator loads while the program goes on importing.
  void Start() {
    int ends[2];
    if (socket_ >= 0 || failed_starts_ >= kMostFailedStarts) return;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return;
    std::vector<char*> arguments;
    for (const auto& argument : Emulation()->command) arguments.push_back(const_cast<char*>(argument.c_str()));
    arguments.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    const bool started = posix_spawn(&process_, arguments[0], &actions, nullptr, arguments.data(), environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (started) socket_ = ends[0];
    if (!started) close(ends[0]);
  }

  // `op` and `node` are named in the gap if the emulator is lost. The next request then starts another.
  Reply Ask(const Fields& request, const std::string& op, const std::string& node, Answer answer = nullptr) {
    std::lock_guard<std::recursive_mutex> lock(turn);
    Start();
    Fields fields;
    bool heard = Send(request) && Receive(&fields);
    while (heard && answer && fields[0] == "ask") heard = Send(answer(fields)) && Receive(&fields);
    if (!heard) return Outlived(Lost(op, node), op);
    has_answered_ = true;
    Record(fields[2]);
    return Outlived({atoi(fields[0].c_str()), fields[1], fields[2], Fields(fields.begin() + 3, fields.end())}, op);
  }

  // The events since the last call. The text lasts until the next.
  const char* TakeEvents() {
    std::lock_guard<std::recursive_mutex> lock(turn);
    taken_.swap(events_);
    events_.clear();
    for (const auto& op : finished_ops) taken_ += "{\"event\": \"ran\", \"op\": " + Quoted(op) + "}\n";
    finished_ops.clear();
    return taken_.c_str();
  }

 private:
  static constexpr int kMostFailedStarts = 2, kInternal = 13, kNoVerdictStatus = 3;
  // In place of a TF_Code. server/session.py has the same two.
  static constexpr int kAborted = -1, kUnknownOutcome = -2;
  static constexpr size_t kMostEventBytes = 16 << 20;

  // A forked child must not talk on its parent's socket, so it starts an emulator of its own.
  static Link*& Instance() {
    static Link* link = [] {
      pthread_atfork(nullptr, nullptr, [] {
        close(Instance()->socket_);
        Instance() = new Link;
      });
      return new Link;
    }();
    return link;
  }

  // A program that runs as on a Mac ends here. Any other gets an error, and the event tells the rest.
  static Reply Outlived(Reply reply, const std::string& op) {
    if (reply.code >= 0) return reply;
    if (!Variable("OPMATRIX_EMULATOR_FATAL").empty()) {
      fprintf(stderr, "%s: %s\n", op.c_str(), reply.message.c_str());
      if (reply.code == kAborted) abort();
      _exit(kNoVerdictStatus);
    }
    reply.code = kInternal;
    return reply;
  }

  Reply Lost(const std::string& op, const std::string& node) {
    const bool given_up = failed_starts_ >= kMostFailedStarts;
    if (socket_ >= 0) {
      close(socket_);
      waitpid(process_, nullptr, 0);
    }
    socket_ = -1;
    const bool had_started = has_answered_;
    has_answered_ = false;
    failed_starts_ += !had_started && !given_up;
    const std::string why = had_started ? "the emulator's process ended" : "the emulator could not start";
    if (!given_up || FindingsFile().empty()) {
      Record("{\"event\": \"gap\", \"op\": " + Quoted(had_started ? op : "") + ", \"dtype\": null, \"node\": " +
             Quoted(had_started ? node : "") + ", \"message\": " + Quoted(why) +
             ", \"pid\": " + std::to_string(getpid()) + "}\n");
    }
    return {kUnknownOutcome, "[emulator] " + why, "", {}};
  }

  void Record(const std::string& lines) {
    if (lines.empty()) return;
    if (FindingsFile().empty()) {
      if (events_.size() < kMostEventBytes) events_ += lines;
      return;
    }
    const int file = open(FindingsFile().c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || write(file, lines.data(), lines.size()) != ssize_t(lines.size())) {
      fprintf(stderr, "[emulator] cannot write to %s\n", FindingsFile().c_str());
    }
    close(file);
  }

  // On the wire: the number of fields, the size of each, then their bytes.
  bool Send(const Fields& fields) {
    std::vector<uint64_t> sizes = {fields.size()};
    for (const auto& field : fields) sizes.push_back(field.size());
    std::string bytes(reinterpret_cast<const char*>(sizes.data()), sizes.size() * sizeof(uint64_t));
    for (const auto& field : fields) bytes += field;
    for (size_t sent = 0; sent < bytes.size();) {
      const ssize_t count = send(socket_, bytes.data() + sent, bytes.size() - sent, MSG_NOSIGNAL);
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) sent += count;
    }
    return true;
  }

  bool Receive(Fields* fields) {
    uint64_t count = 0;
    if (!Read(&count, sizeof count)) return false;
    std::vector<uint64_t> sizes(count);
    if (!Read(sizes.data(), count * sizeof count)) return false;
    fields->clear();
    for (uint64_t size : sizes) {
      fields->emplace_back(size, '\0');
      if (!Read(&fields->back()[0], size)) return false;
    }
    return true;
  }

  bool Read(void* into, size_t size) {
    for (size_t got = 0; got < size;) {
      const ssize_t count = recv(socket_, static_cast<char*>(into) + got, size - got, 0);
      if (count == 0 || (count < 0 && errno != EINTR)) return false;
      if (count > 0) got += count;
    }
    return true;
  }

  int socket_ = -1, failed_starts_ = 0;
  pid_t process_ = 0;
  bool has_answered_ = false;
  std::string events_, taken_;
};

}  // namespace standin
