// From what a trial has seen to the keys of each arena.
#pragma once

#include "cli/size/draft.hpp"
#include "cli/size/trial.hpp"
#include "config/config.hpp"

namespace hugeslab::cli {

// Enough to keep the same load from setting off HugeslabArenaNearlyFull in config/alerts.yml.
inline constexpr unsigned kUsualHeadroom = 20;  // in percent

// The most that a run like the trial may need, plus that percentage, in whole huge pages.
size_t with_headroom(size_t need, unsigned headroom);

class Proposal {
 public:
  // `file` is what `draft` was read from; both may be empty.
  Proposal(Draft draft, const config::Config& file, unsigned headroom);

  void add_for_malloc(const std::string& arena, const Program& program);
  void add_named(const std::string& arena, const NamedArena& use);

  std::string text() const { return draft_.text(); }

 private:
  Draft::Table& resize(const std::string& arena, const std::string& whose, size_t need);
  void lease_to_children(Draft::Table& table, const Program& program);
  void set_instances(Draft::Table& table, unsigned instances, const std::string& why);
  const config::Arena* find(const std::string& arena) const;

  Draft draft_;
  const config::Config& file_;
  unsigned headroom_;
};

}  // namespace hugeslab::cli
