#include "daemon/pool.hpp"

#include <sstream>

#include "daemon/log.hpp"
#include "lease/instance.hpp"
#include "os/host.hpp"

namespace hugeslab::daemon {
namespace {

constexpr size_t kStepBytes = 4 * GiB;  // between two looks at the stop token

std::string record_of(size_t page_size) {
  return page_size == kHugePage ? "pool" : "pool-" + os::page_label(page_size);
}

// Not the node's own nr_hugepages: on Linux 6.1 that counts the other nodes' surplus pages in, so
// a second node whose pages are in use can't be lowered. This file acts on the writer's nodes.
void write_pool_size(size_t page_size, unsigned node, size_t pages_on_all_nodes) {
  const lease::NodeBinding binding(node);
  std::string path = os::pool_dir(page_size) + "nr_hugepages_mempolicy";
  if (access(path.c_str(), F_OK) != 0) path = os::pool_dir(page_size) + "nr_hugepages";  // no NUMA
  if (os::write_file(path, std::to_string(pages_on_all_nodes))) return;
  const int code = errno;
  throw Error(fmt::format("The daemon can't write {}: {}. Run it as root, or set the pages aside "
                          "with hugeadm --pool-pages-min {}B:+PAGES.",
                          path, std::strerror(code), os::page_label(page_size)),
              code);
}

}  // namespace

Pool::Pool(const Records& records, size_t page_size) : records_(records), page_size_(page_size) {
  for (const auto& [key, value] : records.load(record_of(page_size)).fields) {
    std::istringstream numbers(value);
    unsigned node = 0;
    Ledger ledger;
    if (key == "node" && numbers >> node >> ledger.added >> ledger.size >> ledger.target &&
        node < kMaxNodes) {
      ledger.observe(persistent(node));
      ledgers_[node] = ledger;
    }
  }
}

// Free pages go first, on every node: once there are surplus pages, Linux 6.1 overlooks as many
// free ones, and would leave those in the pool.
bool Pool::settle() noexcept {
  const std::scoped_lock lock(mutex_);
  for (const bool only_free : {true, false}) {
    for (auto& [node, ledger] : ledgers_) {
      try {
        ledger.observe(persistent(node));
        resize(node, -static_cast<ptrdiff_t>(only_free ? std::min(ledger.added, available(node))
                                                       : ledger.added));
      } catch (const std::exception& error) {
        log(LOG_ERR, "{} huge pages stay in node {}'s pool: {}", ledger.added, node, error.what());
      }
    }
  }
  return std::ranges::all_of(ledgers_, [](const auto& entry) { return entry.second.added == 0; });
}

void Pool::keep_surplus() {
  const std::scoped_lock lock(mutex_);
  for (const unsigned node : os::nodes_with_memory()) {
    try {
      resize(node, static_cast<ptrdiff_t>(os::read_pool(page_size_, node).surplus));
    } catch (const Error& error) {
      log(LOG_INFO, "node {}'s surplus pages will leave the pool once free. {}", node,
          error.what());
    }
  }
}

std::optional<Pool::Shortfall> Pool::claim(unsigned node, size_t pages,
                                           const std::stop_token& stop) {
  const std::scoped_lock lock(mutex_);
  const auto lacking = [&] { return less(pages, unclaimed(node)); };
  for (size_t lack = lacking(); lack > 0; lack = lacking()) {
    // The kernel would try, and push the rest of the machine out of memory before it gave up.
    if (const size_t room = os::obtainable_pages(page_size_, node); lack > room) {
      return Shortfall{lack, fmt::format("Node {} has memory for {} more.", node, room)};
    }
    try {
      const auto step = static_cast<ptrdiff_t>(std::min(lack, kStepBytes / page_size_));
      if (stop.stop_requested() || !resize(node, step)) return Shortfall{lack, ""};
    } catch (const Error& error) {
      return Shortfall{lack, error.what()};
    }
  }
  claimed_[node] += pages;
  return std::nullopt;
}

PagesByNode Pool::unneeded(PagesByNode held, PagesByNode filling) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return {};
  PagesByNode spare;
  for (const auto& [node, ledger] : ledgers_) {
    // When the instances shrink, they keep the borrowed pages and give up the added ones.
    const size_t needed = held[node];
    size_t& borrowed = borrowed_[node];
    borrowed = std::clamp(borrowed, less(needed, ledger.added), needed);
    const size_t excess = less(ledger.added, needed - borrowed);
    if (excess == 0) continue;
    const size_t idle = less(available(node), filling[node]);
    if (const size_t pages = std::min(excess, idle)) spare[node] = pages;
  }
  return spare;
}

void Pool::give_back(const PagesByNode& pages) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [node, count] : pages) {
    Ledger& ledger = ledgers_[node];
    ledger.observe(persistent(node));
    resize(node, -static_cast<ptrdiff_t>(std::min({count, ledger.added, unclaimed(node)})));
  }
}

size_t Pool::persistent(unsigned node) const {
  return os::read_pool(page_size_, node).persistent();
}

size_t Pool::available(unsigned node) const { return os::available_pages(page_size_, node); }

// Pages leave a claim before they leave the pool. Read in this order, the result errs high, which
// costs a fill a second try; the other order would enlarge the pool for nothing.
size_t Pool::unclaimed(unsigned node) const {
  const size_t free = available(node);
  return less(free, claimed_[node]);
}

// True if the pool moved at all. The intent is on record before the kernel hears of it.
bool Pool::resize(unsigned node, ptrdiff_t change) {
  if (change == 0) return false;
  Ledger& ledger = ledgers_[node];
  ledger.observe(persistent(node));
  const size_t before = ledger.size;
  ledger.target = before + change;
  try {
    save();
    write_pool_size(page_size_, node, os::read_pool(page_size_).persistent() + change);
  } catch (const Error&) {
    ledger.target = before;
    save();
    throw;
  }
  ledger.observe(persistent(node));
  save();
  return ledger.size != before;
}

void Pool::save() const {
  lease::Message record = {"pool"};
  for (const auto& [node, ledger] : ledgers_) {
    record.fields.push_back(
        {"node", fmt::format("{} {} {} {}", node, ledger.added, ledger.size, ledger.target)});
  }
  records_.save(record_of(page_size_), std::move(record));
}

}  // namespace hugeslab::daemon
