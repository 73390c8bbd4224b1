#include "daemon/inventory.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "daemon/log.hpp"
#include "daemon/shared.hpp"
#include "lease/client.hpp"
#include "lease/members.hpp"

namespace hugeslab::daemon {
namespace {

using namespace std::chrono_literals;

constexpr char kRecord[] = "instances";
constexpr ptrdiff_t kParallelRefills = 4;  // per arena, so that no arena waits for another
constexpr auto kPauseAfterFailure = 5s;
constexpr auto kWorthReporting = 200ms;
constexpr size_t kHoldersNamed = 8;

std::string path_of(const os::Fd& file) { return fmt::format("/proc/self/fd/{}", file.get()); }

std::string describe(const config::Plan& plan) {
  std::vector<std::string> parts;
  for (const auto& [node, pages] : plan) {
    parts.push_back(
        fmt::format("{} on node {}", config::format_size(pages * plan.page_size), node));
  }
  if (plan.page_size == GiB) parts.emplace_back("in pages of 1 GiB");
  return fmt::to_string(fmt::join(parts, ", "));
}

bool is_kept_for(const Slot& slot, const Offer& offer, const Peer& peer, const lease::Wish& wish) {
  // A renewal that nobody waited for may have failed.
  return slot.lessee && !slot.renewal && slot.arena == offer.arena.name &&
         slot.facts.plan == offer.plan && slot.lessee->is_back(peer, wish.layout);
}

}  // namespace

lease::Status Inventory::on_record(const Records& records) {
  return lease::read_report(records.load(kRecord));
}

Inventory::Inventory(Loop& loop, Supervisor& supervisor, const Records& records, Pools& pools,
                     Loop::Callback on_change)
    : loop_(loop),
      supervisor_(supervisor),
      records_(records),
      pools_(pools),
      on_change_(std::move(on_change)),
      wakeup_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      on_wakeup_(loop.on_readable(wakeup_.get(),
                                  [this] {
                                    eventfd_t count = 0;
                                    eventfd_read(wakeup_.get(), &count);
                                    on_change_();
                                  })),
      probe_soon_(loop.timer(on_change_)) {
  adopt();
}

Inventory::~Inventory() {
  for (Slot& slot : slots_) {
    if (slot.refill) slot.refill->cancel();
  }
  // Files in unread messages would keep their pages, and nobody will hand them to the next start.
  if (supervisor_.is_listening()) return;
  for (Slot& slot : slots_) {
    if (slot.state == State::kReady) slot.state = State::kSpent;
  }
  if (!try_to_save()) return;
  for (Slot& slot : slots_) {
    if (slot.state == State::kSpent) punch_out(slot.file);
  }
}

void Inventory::adopt() {
  std::map<uint64_t, os::Fd> files = supervisor_.take_files();
  for (const auto& arena : on_record(records_).arenas) {
    for (const lease::InstanceStatus& facts : arena.instances) {
      auto stored = files.extract(facts.inode);
      if (!stored && facts.sharing) adopt_from_holders(arena.name, facts);
      if (!stored) continue;
      // Whatever is not known to be untouched counts as leased, until its lock says otherwise.
      const bool ready = facts.state == "ready";
      Slot& slot = slots_.emplace_back(Slot{arena.name, ready ? State::kReady : State::kLeased,
                                            facts, std::move(stored.mapped())});
      if (!ready) watch_lease(slot);
      log(LOG_INFO, "arena \"{}\": adopted an instance, {}", arena.name,
          ready ? "ready" : fmt::format("leased to {}", slot.holder()));
    }
  }
  // These are left to whoever may be using them; the kernel frees the pages after that.
  for (const auto& [inode, file] : files) supervisor_.forget(file);
}

// While it has holders there must be no second instance, whether or not its file can be had.
void Inventory::adopt_from_holders(const std::string& arena, const lease::InstanceStatus& facts) {
  if (!is_locked(facts)) return;
  Slot& slot = slots_.emplace_back(Slot{arena, State::kLeased, facts, recover_file(arena, facts)});
  if (!slot.file) {
    return log(LOG_WARNING, "arena \"{}\": nobody can join it until its holders have ended", arena);
  }
  supervisor_.store(slot.file);
  watch_lease(slot);
  log(LOG_INFO, "arena \"{}\": adopted the shared instance from a holder", arena);
}

void Inventory::update(const Catalog& catalog) {
  for (Slot& slot : slots_) {
    if (slot.state == State::kLeased) probe(slot);
    if (slot.state == State::kFilling && slot.refill->done()) collect(slot);
  }

  std::map<std::string, unsigned> slots_of;
  for (const Slot& slot : slots_) ++slots_of[slot.arena];
  for (const auto& [arena, plan, access] : catalog.offers) {
    for (unsigned n = slots_of[arena.name]; n < arena.instances; ++n)
      slots_.push_back({arena.name});
  }

  // Where there are too many, those that are on their way out stay on it.
  const auto rank = [](const Slot& slot) {
    return std::pair(slot.surplus && slot.is_busy(), slot.state);
  };
  slots_.sort([&](const Slot& a, const Slot& b) { return rank(a) < rank(b); });
  std::map<std::string, unsigned> kept;
  for (Slot& slot : slots_) {
    const Offer* offer = catalog.find(slot.arena);
    slot.surplus = offer == nullptr || ++kept[slot.arena] > offer->arena.instances;
    steer(slot, slot.surplus ? nullptr : offer);
  }
  slots_.remove_if(
      [](const Slot& slot) { return slot.surplus && slot.state == State::kSpent && !slot.file; });
  start_refills(catalog);
  for (Pool& pool : pools_) trim_pool(pool);
}

// Routine refills go last. Short clients make them without end, and a start or a reload waits for
// all the others.
void Inventory::start_refills(const Catalog& catalog) {
  std::map<std::string, ptrdiff_t> running;
  for (const Slot& slot : slots_) running[slot.arena] += slot.state == State::kFilling;
  for (const bool routine : {false, true}) {
    for (Slot& slot : slots_) {
      if (slot.state != State::kSpent || slot.routine != routine) continue;
      if (running[slot.arena] == kParallelRefills) continue;
      start_refill(slot, slot.surplus ? nullptr : catalog.find(slot.arena));
      running[slot.arena] += slot.state == State::kFilling;
    }
  }
}

// A client that is here comes before a lessee that may come back.
bool Inventory::reclaim(const Offer& offer) {
  const auto slot = std::ranges::find_if(slots_, [&](const Slot& each) {
    return each.arena == offer.arena.name && each.state == State::kLeased && !each.is_mapped();
  });
  if (slot == slots_.end()) return false;
  end_lease(*slot);
  probe_soon_->ring_within(0s);
  return true;
}

// True if the lease has ended.
bool Inventory::probe(Slot& slot) {
  if (slot.is_mapped() || (slot.lessee && slot.lessee->wait_longer())) return false;
  end_lease(slot);
  return true;
}

void Inventory::end_lease(Slot& slot) {
  log(LOG_INFO, "arena \"{}\": the lease of {} has ended", slot.arena, slot.holder());
  slot.closes.reset();
  slot.lessee.reset();
  slot.renewal.reset();
  slot.routine = true;
  slot.state = State::kSpent;
}

void Inventory::collect(Slot& slot) {
  try {
    slot.file = std::exchange(slot.refill, nullptr)->take_file();
  } catch (const Error& error) {
    return fail(slot, error);
  }
  slot.state = slot.file ? State::kReady : State::kSpent;
  if (!slot.file) return;
  slot.facts.inode = inode_of(slot.file);
  slot.facts.filled_pages = config::total_pages(slot.facts.plan);
  try_to_save();  // without the record, a restart merely fills another
  supervisor_.store(slot.file);
  log(LOG_INFO, "arena \"{}\": an instance is ready after {} ms: {}", slot.arena,
      (Clock::now() - slot.since) / 1ms, describe(slot.facts.plan));
}

// Marks as spent what the offer, if there is one, has no use for. A lease always runs its course.
void Inventory::steer(Slot& slot, const Offer* offer) {
  const bool fits = offer != nullptr && slot.facts.plan == offer->plan;
  if (!fits) slot.routine = false;
  if (slot.state == State::kFilling && !fits) slot.refill->cancel();
  if (slot.state == State::kReady && !fits) slot.state = State::kSpent;
  if (slot.state == State::kFailed && (!fits || Clock::now() > slot.since + kPauseAfterFailure)) {
    slot.state = State::kSpent;
  }
}

void Inventory::start_refill(Slot& slot, const Offer* offer) {
  slot.facts = {.state = "", .plan = offer != nullptr ? offer->plan : config::Plan()};
  slot.since = Clock::now();
  if (slot.file) supervisor_.forget(slot.file);
  try {
    if (slot.file) save();  // no record may call a file ready while it is being emptied
    slot.refill =
        std::make_unique<Refill>(pools_.of(slot.facts.plan.page_size), std::move(slot.file),
                                 offer != nullptr ? offer->arena : config::Arena(), slot.facts.plan,
                                 [this] { eventfd_write(wakeup_.get(), 1); });
    slot.state = State::kFilling;
  } catch (const std::exception& error) {
    fail(slot, Error(fmt::format("arena \"{}\" can't be filled: {}", slot.arena, error.what())));
  }
}

void Inventory::fail(Slot& slot, const Error& error) {
  slot.state = State::kFailed;
  slot.since = Clock::now();
  slot.facts.problem = error.what();
  if (!failure_) failure_ = error;
}

void Inventory::trim_pool(Pool& pool) {
  if (trimming_.valid() && trimming_.wait_for(0s) != std::future_status::ready) return;
  if (is_stocking()) return;
  PagesByNode held;
  PagesByNode filling;
  for (const Slot& slot : slots_) {
    if (slot.facts.plan.page_size != pool.page_size()) continue;
    for (const auto& [node, pages] : slot.facts.plan) {
      if (slot.file || slot.is_busy()) held[node] += pages;
      if (slot.refill || slot.renewal) filling[node] += pages;
    }
  }
  const PagesByNode unneeded = pool.unneeded(held, filling);
  if (unneeded.empty()) return;
  // If this fails, the next update tries again, and the daemon's exit reports what is left.
  trimming_ = std::async([&pool, unneeded] { pool.give_back(unneeded); });
}

std::optional<lease::Instance> Inventory::lease(const Offer& offer, const Peer& peer,
                                                const lease::Wish& wish) {
  Slot* const slot = find_ready(offer);
  if (slot == nullptr || (wish.spare && !has_spare(offer))) return std::nullopt;

  os::Fd file = slot->open_for_client();
  begin_lease(*slot, peer);
  if (!wish.layout.empty()) {
    slot->lessee = Lessee::watch(loop_, peer, wish.layout, [this, slot] {
      probe_soon_->ring_within(0s);
      slot->lessee.reset();
    });
  }
  log(LOG_NOTICE, "arena \"{}\": leased to {}: {}", slot->arena, slot->holder(),
      describe(slot->facts.plan));
  return lease::Instance{std::move(file), slot->facts.plan};
}

Slot* Inventory::find_ready(const Offer& offer) {
  const auto slot = std::ranges::find_if(slots_, [&](const Slot& each) {
    return each.arena == offer.arena.name && each.state == State::kReady;
  });
  return slot == slots_.end() ? nullptr : &*slot;
}

void Inventory::begin_lease(Slot& slot, const Peer& peer) {
  slot.state = State::kLeased;
  slot.facts.pid = peer.pid;
  slot.facts.uid = peer.uid;
  slot.facts.user = peer.user();
  save();
  watch_lease(slot);
}

std::optional<lease::Instance> Inventory::share(const Offer& offer, const Peer& peer,
                                                const lease::ShareWish& wish) {
  const Slot* const held = find_shared(wish.arena);
  require_same_instance(wish, held);
  if (held != nullptr) return join(*held, peer, wish);

  require_own_layout(wish);
  Slot* const slot = find_ready(offer);
  if (slot == nullptr) return std::nullopt;
  // On record as leased before it is written to, and as shared only once its heap is whole. If a
  // step fails, nobody holds it, and the next probe ends the lease.
  begin_lease(*slot, peer);
  format_shared(*slot, slots_, wish.layout);
  save();
  return join(*slot, peer, wish);
}

// The probe keeps a newcomer from finding what the last holder left.
Slot* Inventory::find_shared(const std::string& arena) {
  for (Slot& slot : slots_) {
    if (slot.arena != arena || slot.state != State::kLeased || !slot.facts.sharing) continue;
    if (!probe(slot)) return &slot;
    probe_soon_->ring_within(0s);
  }
  return nullptr;
}

bool Inventory::has_spare(const Offer& offer) const {
  return std::ranges::count_if(slots_, [&](const Slot& slot) {
           return slot.arena == offer.arena.name && !slot.surplus &&
                  (slot.state == State::kReady || slot.is_busy());
         }) > 1;
}

bool Inventory::may_resume(const Offer& offer, const Peer& peer, const lease::Wish& wish) const {
  return std::ranges::any_of(
      slots_, [&](const Slot& slot) { return is_kept_for(slot, offer, peer, wish); });
}

std::optional<lease::Instance> Inventory::resume(const Offer& offer, const Peer& peer,
                                                 const lease::Wish& wish) {
  for (Slot& slot : slots_) {
    if (!is_kept_for(slot, offer, peer, wish) || slot.is_mapped()) continue;
    os::Fd file = slot.open_for_client();
    slot.lessee->resume();
    log(LOG_INFO, "arena \"{}\": {} keeps its instance after an exec", slot.arena, slot.holder());
    return lease::Instance{.file = std::move(file), .plan = slot.facts.plan, .resumed = true};
  }
  return std::nullopt;
}

bool Inventory::renew(const Offer& offer, const Peer& peer, const lease::Renewal& renewal,
                      Clock::time_point asked) {
  const auto slot = std::ranges::find_if(slots_, [&](const Slot& each) {
    return each.arena == offer.arena.name && each.facts.inode == renewal.inode && each.lessee &&
           each.lessee->has_resumed(peer);
  });
  if (slot == slots_.end()) throw Error("this process has resumed no such instance.", ESTALE);
  if (slot->renewal && !slot->renewal->done()) return false;
  if (const auto ended = std::move(slot->renewal); ended && slot->since == asked) {
    // If that throws, the file has holes, and nobody may have it back.
    auto lessee = std::move(slot->lessee);
    ended->take_file();
    slot->lessee = std::move(lessee);
    return true;
  }

  size_t first_page = renewal.first_page;
  for (const auto& [node, pages] : slot->facts.plan) {
    if (node == renewal.node && renewal.pages != 0 &&
        renewal.pages <= less(pages, renewal.first_page)) {
      config::Plan plan = slot->facts.plan;
      plan.assign({{node, renewal.pages}});
      slot->since = asked;
      slot->renewal =
          std::make_unique<Refill>(pools_.of(plan.page_size), slot->open_for_client(), first_page,
                                   offer.arena, plan, [this] { eventfd_write(wakeup_.get(), 1); });
      return false;
    }
    first_page += pages;
  }
  throw Error("the instance has no such pages.", ERANGE);
}

// Only a hint, since every update probes anyway. The kernel reports a close just before it drops
// the lock, hence the delay.
void Inventory::watch_lease(Slot& slot) {
  try {
    slot.closes = loop_.on_close(path_of(slot.file), [this] { probe_soon_->ring_within(2ms); });
  } catch (const Error& error) {
    log(LOG_WARNING, "{}. Refills may start a second late; raise fs.inotify's limits.",
        error.what());
  }
}

std::optional<Error> Inventory::why_none(const Offer& offer, const Catalog& catalog,
                                         const lease::Wish& wish) const {
  if (wish.spare && !has_spare(offer)) {
    return Error(fmt::format("{}: arena \"{}\" has no spare instance: instances = {}, and one must "
                             "stay free for a restart. Raise instances and run {}.",
                             offer.arena.where, offer.arena.name, offer.arena.instances,
                             lease::reload_command(catalog.path)),
                 EBUSY);
  }
  std::vector<std::string> holders;
  std::optional<Error> failure;
  for (const Slot& slot : slots_) {
    if (slot.arena != offer.arena.name) continue;
    if (slot.state == State::kFailed) {
      failure = Error(slot.facts.problem, ENOMEM);
    } else if (slot.state != State::kLeased) {
      return std::nullopt;
    } else if (holders.size() <= kHoldersNamed) {
      holders.push_back(holders.size() < kHoldersNamed ? slot.holder() : "others");
    }
  }
  if (failure) return failure;
  return Error(fmt::format("{}: arena \"{}\" has no free instance: instances = {}, leased to {}. "
                           "Stop a client, or raise instances and run {}.",
                           offer.arena.where, offer.arena.name, offer.arena.instances,
                           fmt::join(holders, ", "), lease::reload_command(catalog.path)),
               EBUSY);
}

bool Inventory::is_stocking() const {
  return std::ranges::any_of(slots_,
                             [](const Slot& slot) { return slot.is_busy() && !slot.routine; });
}

lease::Status Inventory::status(const Catalog& catalog) const {
  lease::Status status = {getpid(), catalog.path};
  for (const Offer& offer : catalog.offers) {
    status.arenas.push_back(
        {offer.arena.name, offer.plan, {}, offer.arena.grant_userfaultfd, offer.arena.shared});
  }
  add_instances(status);
  for (lease::ArenaStatus& arena : status.arenas) {
    // Anyone may ask, and the address would tell them where the holders' data is.
    for (lease::InstanceStatus& instance : arena.instances) instance.sharing.address = 0;
  }
  return status;
}

void Inventory::add_instances(lease::Status& status) const {
  constexpr const char* kWords[] = {"leased", "ready", "filling", "filling", "failed"};
  for (const Slot& slot : slots_) {
    if (slot.state == State::kFilling && slot.facts.plan.empty()) continue;  // on its way out
    auto arena = std::ranges::find(status.arenas, slot.arena, &lease::ArenaStatus::name);
    if (arena == status.arenas.end()) arena = status.arenas.insert(arena, {slot.arena});
    auto& facts = arena->instances.emplace_back(slot.facts);
    facts.state = kWords[static_cast<int>(slot.state)];
    if (facts.sharing) facts.holders = lease::list_members(slot.file);
    if (slot.state == State::kSpent) facts = {facts.state, facts.plan};
    for (size_t i = 0; slot.refill && i < facts.plan.size(); ++i) {
      facts.filled_pages += slot.refill->filled(i);
    }
  }
}

std::string Inventory::progress() const {
  std::vector<std::string> fills;
  for (const Slot& slot : slots_) {
    if (!slot.refill || Clock::now() < slot.since + kWorthReporting) continue;
    std::vector<std::string> nodes;
    for (size_t i = 0; i < slot.facts.plan.size(); ++i) {
      const auto [node, pages] = slot.facts.plan[i];
      nodes.push_back(fmt::format("node {} {}%", node, slot.refill->filled(i) * 100 / pages));
    }
    if (nodes.empty()) continue;
    fills.push_back(fmt::format("filling \"{}\": {}", slot.arena, fmt::join(nodes, ", ")));
  }
  return fmt::to_string(fmt::join(fills, "; "));
}

void Inventory::save() const {
  lease::Status status;
  add_instances(status);
  records_.save(kRecord, lease::report(status));
}

bool Inventory::try_to_save() const {
  try {
    save();
    return true;
  } catch (const Error& error) {
    log_line(LOG_WARNING, error.what());
    return false;
  }
}

}  // namespace hugeslab::daemon
