// The daemon's dealings with the kernel's pool: free pages first, and give back what was added.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "daemon/ledger.hpp"
#include "daemon/records.hpp"
#include "os/units.hpp"

namespace hugeslab::daemon {

using PagesByNode = std::map<unsigned, size_t>;

// Of one size of page. Thread-safe. A call may take seconds, so the event loop leaves them to other
// threads.
class Pool {
 public:
  // Takes over the ledger of a daemon that was killed.
  Pool(const Records& records, size_t page_size);
  Pool(const Pool&) = delete;

  size_t page_size() const { return page_size_; }

  // Gives back every page that was added. Those still in use become the kernel's surplus pages,
  // which leave the pool when their last user is gone. False, and logged, if some remain.
  bool settle() noexcept;
  // Takes surplus pages back on the ledger, so that a refill gets the pages of the old file.
  void keep_surplus();

  struct Shortfall {
    size_t pages = 0;
    std::string cause;  // a sentence, or empty if the kernel just found no more
  };

  // Sets free pages aside for one fill, enlarging the pool as needed: all of them, or none.
  // The kernel doesn't know of a claim, so another process can still take the pages.
  std::optional<Shortfall> claim(unsigned node, size_t pages, const std::stop_token& stop);
  // Call this just before taking the pages, so that no other claim counts them twice.
  void unclaim(unsigned node, size_t pages) { claimed_[node] -= pages; }

  // The added pages that lie free, while the instances take `held`. Of that, `filling` may be free
  // just now. Never waits: while another call is under way, the answer is none.
  PagesByNode unneeded(PagesByNode held, PagesByNode filling);
  void give_back(const PagesByNode& pages);

 private:
  size_t persistent(unsigned node) const;
  size_t available(unsigned node) const;
  size_t unclaimed(unsigned node) const;
  bool resize(unsigned node, ptrdiff_t change);
  void save() const;

  const Records& records_;
  const size_t page_size_;
  std::mutex mutex_;
  std::map<unsigned, Ledger> ledgers_;
  PagesByNode borrowed_;  // held pages that were in the pool before
  std::array<std::atomic<size_t>, kMaxNodes> claimed_ = {};
};

class Pools {
 public:
  explicit Pools(const Records& records) : each_{{records, kHugePage}, {records, GiB}} {}

  Pool* begin() { return std::begin(each_); }
  Pool* end() { return std::end(each_); }
  Pool& of(size_t page_size) { return *std::ranges::find(each_, page_size, &Pool::page_size); }

  bool settle() noexcept {
    bool settled = true;
    for (Pool& pool : each_) settled &= pool.settle();
    return settled;
  }

 private:
  Pool each_[std::size(kPoolPageSizes)];
};

}  // namespace hugeslab::daemon
