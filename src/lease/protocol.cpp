#include "lease/protocol.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "os/units.hpp"

namespace hugeslab::lease {
namespace {

constexpr std::string_view kMagic = "hugeslab ";

[[noreturn]] void throw_malformed() {
  throw Error("the message is not in hugeslab's protocol. Check the socket's path.", EPROTO);
}

// Takes the text up to the separator off `rest`, and the separator too.
std::string_view take(std::string_view& rest, char separator) {
  const std::string_view head = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(rest.size(), head.size() + 1));
  return head;
}

template <class Number>
Number number(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) throw_malformed();
  return value;
}

bool is_control(unsigned char c) { return c < ' ' || c == 0x7f; }

// "plan 0:512 1:512". It counts in 2 MiB whatever the size of the pages, so that a reader who
// doesn't know the key after it still has the sizes right.
void add_plan(Message& message, const config::Plan& plan) {
  std::string text;
  for (const config::NodePages& part : plan) {
    if (!text.empty()) text += ' ';
    text += std::to_string(part.node) + ':' + std::to_string(plan.bytes(part) / kHugePage);
  }
  message.fields.push_back({"plan", text});
  if (plan.page_size == kHugePage) return;
  message.fields.push_back({"page_size", std::to_string(plan.page_size)});
}

config::Plan read_plan(std::string_view text) {
  config::Plan plan;
  while (!text.empty()) {
    std::string_view entry = take(text, ' ');
    const auto node = number<unsigned>(take(entry, ':'));
    const auto pages = number<uint32_t>(entry);  // 8 PiB a node, so that no total overflows
    if (node >= kMaxNodes || pages == 0) throw_malformed();
    if (!plan.empty() && node <= plan.back().node) throw_malformed();
    plan.push_back({node, pages});
  }
  return plan;
}

void read_field(config::Plan& plan, std::string_view key, std::string_view value) {
  if (key == "plan") plan = read_plan(value);
  if (key != "page_size") return;
  const auto page_size = number<size_t>(value);
  if (std::ranges::count(kPoolPageSizes, page_size) == 0) throw_malformed();
  for (config::NodePages& part : plan) {
    if (plan.bytes(part) % page_size != 0) throw_malformed();
    part.pages = plan.bytes(part) / page_size;
  }
  plan.page_size = page_size;
}

config::Plan plan_in(const Message& message) {
  config::Plan plan;
  for (const auto& [key, value] : message.fields) read_field(plan, key, value);
  return plan;
}

void add_layout(Message& message, const Layout& layout) {
  message.fields.push_back({"layout", std::to_string(layout.version)});
  if (layout.checked) message.fields.push_back({"checked", "yes"});
  message.fields.push_back({"release", layout.release});
}

void read_field(Layout& layout, std::string_view key, std::string_view value) {
  if (key == "layout") layout.version = number<unsigned>(value);
  if (key == "checked") layout.checked = value == "yes";
  if (key == "release") layout.release = value;
}

void add_address(Message& message, uintptr_t address) {
  if (address != 0) message.fields.push_back({"address", std::to_string(address)});
}

void read_field(InstanceStatus& instance, std::string_view key, std::string_view value) {
  read_field(instance.plan, key, value);
  if (key == "filled") instance.filled_pages = number<size_t>(value);
  if (key == "inode") instance.inode = number<uint64_t>(value);
  if (key == "pid") instance.pid = number<pid_t>(value);
  if (key == "uid") instance.uid = number<uid_t>(value);
  if (key == "user") instance.user = value;
  if (key == "problem") instance.problem = value;
  read_field(instance.sharing.layout, key, value);
  if (key == "address") instance.sharing.address = number<uintptr_t>(value);
  if (key == "holder") instance.holders.push_back(number<pid_t>(value));
}

}  // namespace

std::string_view Message::operator[](std::string_view key) const {
  const auto field = std::ranges::find(fields, key, &Field::key);
  return field == fields.end() ? std::string_view() : field->value;
}

std::string encode(const Message& message) {
  std::string text = std::string(kMagic) + std::to_string(message.version) + ' ' + message.verb;
  for (auto [key, value] : message.fields) {
    std::ranges::replace_if(value, is_control, '?');
    text.append("\n").append(key).append(" ").append(value);
  }
  return text + "\n\n";
}

std::optional<Message> decode(std::string& input) {
  if (!kMagic.starts_with(std::string_view(input).substr(0, kMagic.size()))) throw_malformed();
  const size_t end = input.find("\n\n");
  if (end == std::string::npos) return std::nullopt;

  std::string_view rest = std::string_view(input).substr(0, end);
  if (std::ranges::any_of(rest, [](char c) { return c != '\n' && is_control(c); })) {
    throw_malformed();
  }
  rest.remove_prefix(kMagic.size());
  Message message;
  message.version = number<unsigned>(take(rest, ' '));
  message.verb = take(rest, '\n');
  while (!rest.empty()) {
    std::string_view line = take(rest, '\n');
    const std::string_view key = take(line, ' ');
    message.fields.push_back({std::string(key), std::string(line)});
  }
  input.erase(0, end + 2);
  return message;
}

sockaddr_un socket_address(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  if (path.size() >= sizeof address.sun_path) {
    throw Error("the socket's path " + path + " is over 107 bytes long. Choose a shorter one.",
                ENAMETOOLONG);
  }
  path.copy(address.sun_path, path.size());
  return address;
}

// A verb of its own, since a daemon that skipped a key would give its last instance away.
Message request(const Wish& wish) {
  Message message = {wish.spare ? "spare" : "lease", {{"arena", wish.arena}}};
  if (!wish.at_least.empty()) add_plan(message, wish.at_least);
  if (!wish.layout.empty()) message.fields.push_back({"layout", wish.layout});
  return message;
}

Wish read_request(const Message& message) {
  return {std::string(message["arena"]), plan_in(message), std::string(message["layout"]),
          message.verb == "spare"};
}

Message renew_request(const Renewal& renewal) {
  return {"renew",
          {{"arena", renewal.arena},
           {"inode", std::to_string(renewal.inode)},
           {"node", std::to_string(renewal.node)},
           {"first", std::to_string(renewal.first_page)},
           {"pages", std::to_string(renewal.pages)}}};
}

Renewal read_renew_request(const Message& message) {
  return {std::string(message["arena"]), number<uint64_t>(message["inode"]),
          number<unsigned>(message["node"]), number<size_t>(message["first"]),
          number<size_t>(message["pages"])};
}

Message share_request(const ShareWish& wish) {
  Message message = {"share", {{"arena", wish.arena}}};
  add_layout(message, wish.layout);
  if (wish.inode != 0) message.fields.push_back({"inode", std::to_string(wish.inode)});
  return message;
}

ShareWish read_share_request(const Message& message) {
  ShareWish wish = {std::string(message["arena"]), {}};
  for (const auto& [key, value] : message.fields) {
    read_field(wish.layout, key, value);
    if (key == "inode") wish.inode = number<uint64_t>(value);
  }
  return wish;
}

Message grant(const Grant& grant) {
  Message message = {"granted"};
  add_plan(message, grant.plan);
  if (grant.resumed) message.fields.push_back({"resumed", "yes"});
  add_address(message, grant.address);
  return message;
}

Grant read_grant(const Message& message) {
  Grant grant = {plan_in(message), message["resumed"] == "yes"};
  if (grant.plan.empty()) throw_malformed();
  if (!message["address"].empty()) grant.address = number<uintptr_t>(message["address"]);
  return grant;
}

Error misfit(const std::string& arena) {
  return Error("arena \"" + arena +
                   "\" has shrunk, or changed its nodes or page size, since this server started. "
                   "Restart the server.",
               ERANGE);
}

Message refusal(const Error& error) {
  return {"refused", {{"errno", std::to_string(error.code())}, {"reason", error.what()}}};
}

Error read_refusal(const Message& message) {
  return Error(std::string(message["reason"]), number<int>(message["errno"]));
}

Message report(const Status& status) {
  Message message = {"report", {{"pid", std::to_string(status.pid)}}};
  const auto add = [&](const char* key, std::string value) {
    message.fields.push_back({key, std::move(value)});
  };
  add("config", status.config_path);
  for (const ArenaStatus& arena : status.arenas) {
    add("arena", arena.name);
    add_plan(message, arena.plan);
    if (arena.grants_userfaultfd) add("userfaultfd", "granted");
    if (arena.shared) add("shared", "yes");
    for (const InstanceStatus& instance : arena.instances) {
      add("instance", instance.state);
      add_plan(message, instance.plan);
      add("filled", std::to_string(instance.filled_pages));
      add("inode", std::to_string(instance.inode));
      if (!instance.user.empty()) {
        add("pid", std::to_string(instance.pid));
        add("uid", std::to_string(instance.uid));
        add("user", instance.user);
      }
      if (!instance.problem.empty()) add("problem", instance.problem);
      if (instance.sharing) add_layout(message, instance.sharing.layout);
      add_address(message, instance.sharing.address);
      for (const pid_t holder : instance.holders) add("holder", std::to_string(holder));
    }
  }
  return message;
}

// A field belongs to the latest "instance" or "arena" before it, or else to the daemon.
Status read_report(const Message& message) {
  Status status;
  for (const auto& [key, value] : message.fields) {
    if (key == "arena") {
      status.arenas.push_back({value});
    } else if (status.arenas.empty()) {
      if (key == "pid") status.pid = number<pid_t>(value);
      if (key == "config") status.config_path = value;
    } else if (ArenaStatus& arena = status.arenas.back(); key == "instance") {
      arena.instances.push_back({value});
    } else if (!arena.instances.empty()) {
      read_field(arena.instances.back(), key, value);
    } else if (key == "userfaultfd") {
      arena.grants_userfaultfd = value == "granted";
    } else if (key == "shared") {
      arena.shared = value == "yes";
    } else {
      read_field(arena.plan, key, value);
    }
  }
  return status;
}

}  // namespace hugeslab::lease
