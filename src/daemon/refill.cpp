#include "daemon/refill.hpp"

#include <fcntl.h>
#include <numa.h>

#include "daemon/log.hpp"
#include "daemon/loop.hpp"

namespace hugeslab::daemon {
namespace {

using namespace std::chrono_literals;
using lease::Window;

// Memory that was just freed, or is being compacted, can turn a short grant into a full one.
constexpr auto kRetryFor = 3s;
constexpr auto kRetryEvery = 100ms;

// Gives up what is left of a claim, however its fill ends.
struct Claim {
  Pool& pool;
  unsigned node;
  size_t pages;

  size_t take(size_t most) {
    const size_t taken = std::min(most, pages);
    pool.unclaim(node, taken);
    pages -= taken;
    return taken;
  }
  ~Claim() { take(pages); }
};

void verify_placement(const Window& window, size_t pages, unsigned node) {
  void* addresses[Window::max_pages(kHugePage)] = {};
  int nodes[std::size(addresses)];
  for (size_t i = 0; i < pages; ++i) addresses[i] = window.page(i);
  // Where the call is denied, or the kernel has no NUMA, the binding has to be trusted.
  if (numa_move_pages(0, pages, addresses, nullptr, nodes, 0) != 0) return;
  for (size_t i = 0; i < pages; ++i) {
    if (nodes[i] == static_cast<int>(node)) continue;
    throw Error(fmt::format("a page meant for node {} came from node {}. Let the daemon's cpuset "
                            "(AllowedMemoryNodes=) include node {}.",
                            node, nodes[i], node),
                EXDEV);
  }
}

template <class Work>
std::optional<Error> failure_of(Work work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  } catch (const std::exception& error) {
    return Error(fmt::format("can't fill an instance: {}", error.what()), ENOMEM);
  }
}

}  // namespace

// Truncating also covers whatever a client added beyond the end.
void punch_out(const os::Fd& file) {
  if (file && ftruncate(file.get(), 0) != 0) {
    log(LOG_WARNING, "can't empty an old instance: {}", std::strerror(errno));
  }
}

Refill::Refill(Pool& pool, os::Fd old_file, config::Arena arena, config::Plan plan,
               std::function<void()> on_done)
    : pool_(pool), arena_(std::move(arena)), plan_(std::move(plan)), parts_(plan_.size()) {
  thread_ = std::jthread([this, old_file = std::move(old_file),
                          on_done = std::move(on_done)](const std::stop_token& stop) mutable {
    punch_out(std::exchange(old_file, {}));
    if (!plan_.empty())
      error_ = failure_of([&] { file_ = fill(lease::create_file(arena_), 0, stop); });
    done_ = true;
    on_done();
  });
}

Refill::Refill(Pool& pool, os::Fd file, size_t first_page, config::Arena arena, config::Plan plan,
               std::function<void()> on_done)
    : pool_(pool), arena_(std::move(arena)), plan_(std::move(plan)), parts_(plan_.size()) {
  thread_ = std::jthread([this, file = std::move(file), first_page,
                          on_done = std::move(on_done)](const std::stop_token& stop) mutable {
    error_ = failure_of([&] {
      if (fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                    static_cast<off_t>(first_page * plan_.page_size),
                    static_cast<off_t>(plan_.bytes())) != 0) {
        throw_errno("can't take the used pages out of an instance");
      }
      fill(std::move(file), first_page, stop);
    });
    done_ = true;
    on_done();
  });
}

os::Fd Refill::take_file() {
  if (error_) throw Error(*error_);
  return std::move(file_);
}

os::Fd Refill::fill(os::Fd file, size_t first_page, const std::stop_token& stop) {
  {
    std::vector<std::jthread> threads;
    for (size_t i = 0; i < plan_.size(); first_page += plan_[i++].pages) {
      threads.emplace_back([&, i, first_page] {
        parts_[i].error = failure_of([&] { fill_part(file, first_page, i, stop); });
      });
    }
  }
  if (stop.stop_requested()) return {};
  for (const Part& part : parts_) {
    if (!part.error) continue;
    throw Error(fmt::format("{}: arena \"{}\": {}", arena_.where, arena_.name, part.error->what()),
                part.error->code());
  }
  if (std::ranges::any_of(parts_, [](const Part& part) { return part.shortfall.pages > 0; })) {
    throw explain_shortage();
  }
  return file;
}

void Refill::fill_part(const os::Fd& file, size_t first_page, size_t index,
                       const std::stop_token& stop) {
  const auto [node, pages] = plan_[index];
  Part& part = parts_[index];
  const lease::NodeBinding binding(node);

  const auto try_the_rest = [&]() -> Pool::Shortfall {
    if (auto shortfall = pool_.claim(node, pages - part.filled, stop)) return *shortfall;
    Claim claim = {pool_, node, pages - part.filled};
    while (claim.pages > 0 && !stop.stop_requested()) {
      const size_t wanted = claim.take(Window::max_pages(plan_.page_size));
      Window window(file, plan_.page_size, first_page + part.filled, wanted);
      const size_t got = window.populate();
      verify_placement(window, got, node);
      part.filled += got;
      if (got < wanted) break;
    }
    return {pages - part.filled, ""};
  };

  part.shortfall = try_the_rest();
  const auto deadline = Clock::now() + kRetryFor;
  while (part.shortfall.pages > 0 && !stop.stop_requested() && Clock::now() < deadline) {
    std::this_thread::sleep_for(kRetryEvery);
    part.shortfall = try_the_rest();
  }
}

Error Refill::explain_shortage() const {
  std::vector<size_t> granted;
  std::string causes;
  for (size_t i = 0; i < plan_.size(); ++i) {
    const auto& [pages, cause] = parts_[i].shortfall;
    granted.push_back(plan_[i].pages - pages);
    if (causes.find(cause) == std::string::npos) causes.append(" ").append(cause);
  }
  return Error(lease::shortage(arena_, plan_, granted).what() + causes, ENOMEM);
}

}  // namespace hugeslab::daemon
