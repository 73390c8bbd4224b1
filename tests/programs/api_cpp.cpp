// hugeslab.hpp as a C++17 program uses it, with the arenas of api.c.
#include <hugeslab/hugeslab.hpp>

#include <list>
#include <map>
#include <string>

#include "expect.h"

namespace {

using hugeslab::Arena;

template <class Exception, class Action>
std::string thrown_by(Action action) {
  try {
    action();
  } catch (const Exception& exception) {
    return exception.what();
  }
  return "";
}

struct alignas(256) Descriptor {
  char byte;
};

void allocators(Arena packets) {
  using Descriptors = std::vector<Descriptor, hugeslab::Allocator<Descriptor>>;
  Descriptors ours(100, packets);
  EXPECT(packets.range_of(ours.data()) >= 0 && reinterpret_cast<uintptr_t>(ours.data()) % 256 == 0);

  Descriptors theirs(1, Arena::of_malloc());
  EXPECT(theirs.get_allocator() != ours.get_allocator());
  theirs = ours;
  EXPECT(packets.range_of(theirs.data()) == -1);
  theirs = std::move(ours);
  EXPECT(packets.range_of(theirs.data()) >= 0);

  const std::list<int, hugeslab::Allocator<int>> rebound({1, 2, 3}, packets);
  EXPECT(packets.range_of(&rebound.back()) >= 0);

  hugeslab::Allocator<int> numbers(packets);
  EXPECT(!thrown_by<std::bad_alloc>([&] { (void)numbers.allocate(100 * MIB); }).empty());
  EXPECT(!thrown_by<std::bad_array_new_length>([&] { (void)numbers.allocate(SIZE_MAX); }).empty());
}

void fill(std::pmr::memory_resource& resource, Arena packets) {
  std::pmr::map<int, std::pmr::string> texts(&resource);
  for (int key = 0; key < 1000; ++key) texts[key].assign(key + 20, 'x');
  for (const auto& [key, text] : texts) {
    EXPECT(text == std::string(key + 20, 'x').c_str() && packets.range_of(text.data()) >= 0);
  }
  EXPECT(!thrown_by<std::bad_alloc>([&] { (void)resource.allocate(100 * MIB); }).empty());
}

void resources(Arena packets) {
  hugeslab::ArenaResource resource(packets);
  fill(resource, packets);
  EXPECT(resource == hugeslab::ArenaResource(packets));
  EXPECT(resource != hugeslab::ArenaResource(Arena::of_malloc()));

  hugeslab::Region region(packets);
  EXPECT(region != resource && region != hugeslab::Region(packets));
  const hugeslab::Region::Mark start = region.mark();
  fill(region, packets);
  const hugeslab::Region::Mark end = region.mark();
  EXPECT(packets.stats().live_bytes > 500 * KIB);
  region.rewind(start);
  EXPECT(packets.stats().live_bytes == 0);
  EXPECT(!thrown_by<std::system_error>([&] { region.rewind(end); }).empty());
  fill(region, packets);
}

}  // namespace

int main() try {
  const Arena packets = Arena::open("packets");
  hugeslab::warm();
  hugeslab::verify();
  EXPECT(!packets.ranges().empty() && Arena::open("heap") == Arena::of_malloc());
  EXPECT(!thrown_by<std::system_error>([&] { packets.root(); }).empty());
  allocators(packets);
  resources(packets);
  EXPECT(packets.stats().live_bytes == 0);

  const std::string unknown = thrown_by<std::system_error>([] { Arena::open("pakets"); });
  EXPECT(unknown.find("no arena \"pakets\"") != std::string::npos);
  EXPECT(Arena::of_malloc().allocate(100 * MIB) != nullptr);
  const std::string grown = thrown_by<std::runtime_error>([] { hugeslab::verify(); });
  EXPECT(grown.find("has grown") != std::string::npos);
} catch (const std::exception& error) {
  fprintf(stderr, "%s\n", error.what());
  return 1;
}
