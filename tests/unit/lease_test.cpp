// The protocol, the client against a scripted daemon, and the daemon's arithmetic.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <filesystem>
#include <thread>

#include "daemon/ledger.hpp"
#include "daemon/machine.hpp"
#include "lease/client.hpp"

namespace hugeslab::lease {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

template <class Call>
Error error_of(Call call) {
  try {
    call();
  } catch (const Error& error) {
    return error;
  }
  return Error("no error", 0);
}

TEST(Protocol, AValueCannotForgeAField) {
  std::string text = encode({"refused", {{"reason", "a\n\nhugeslab 1 granted\nplan 0:1"}}});
  EXPECT_EQ(decode(text), (Message{"refused", {{"reason", "a??hugeslab 1 granted?plan 0:1"}}}));
  EXPECT_EQ(text, "");
}

TEST(Protocol, AReportSurvivesTheWireAndFieldsFromTheFuture) {
  const Status status = {
      7,
      "/etc/a b.toml",
      {{"a", {{0, 4}, {3, 2}}, {{"leased", {{0, 8}}, 8, 99, 12, 1000, "orders"}, {"filling"}}},
       {"b", {}, {{.state = "failed", .problem = "too few pages"}}, true}}};
  Message newer = {"report"};
  for (const auto& field : report(status).fields) {
    newer.fields.insert(newer.fields.end(), {field, {"novelty", "1"}});
  }
  EXPECT_EQ(read_report(newer), status);
}

TEST(Protocol, APlanMustBeOneThatCanBeMapped) {
  EXPECT_EQ(read_grant({"granted", {{"plan", "0:512 2:1"}}}).plan,
            (config::Plan{{0, 512}, {2, 1}}));
  for (const char* plan :
       {"", "0", "0:0", "1:1 0:1", "0:1 0:1", "1024:1", "0:-1", "0:4294967296"}) {
    EXPECT_EQ(error_of([&] { read_grant({"granted", {{"plan", plan}}}); }).code(), EPROTO) << plan;
  }
}

config::Plan in_gibibytes(config::Plan plan) {
  plan.page_size = GiB;
  return plan;
}

TEST(Protocol, CountsPagesOfAnySizeIn2MiB) {
  const config::Plan plan = in_gibibytes({{0, 1}, {2, 3}});
  EXPECT_EQ(grant({plan})["plan"], "0:512 2:1536");
  EXPECT_EQ(read_grant(grant({plan, true})), (Grant{plan, true}));
  const Status status = {7, "f", {{"a", plan, {{"ready", plan}, {"leased", {{0, 4}}}}}}};
  EXPECT_EQ(read_report(report(status)), status);
  for (const char* page_size : {"1073741824", "4096", "0", ""}) {
    const Message message = {"granted", {{"plan", "0:513"}, {"page_size", page_size}}};
    EXPECT_EQ(error_of([&] { read_grant(message); }).code(), EPROTO) << page_size;
  }
}

TEST(Protocol, AWishSurvivesTheWire) {
  for (const Wish& wish : {Wish{"a"}, Wish{"a", in_gibibytes({{1, 2}}), "any text", true}}) {
    EXPECT_EQ(read_request(request(wish)), wish);
  }
}

TEST(Instance, HasItsNodesBackToBack) {
  const Instance instance = {{}, in_gibibytes({{0, 1}, {2, 3}, {5, 1}})};
  EXPECT_EQ(instance.offset_of(0), 0);
  EXPECT_EQ(instance.offset_of(5), 4 * GiB);
}

TEST(Instance, MapsTheStartOfEachNodeForASmallerPlan) {
  const Instance instance = {os::Fd(memfd_create("test", 0)), {{0, 3}, {1, 1}, {2, 2}}};
  ASSERT_EQ(ftruncate(instance.file.get(), 6 * kHugePage), 0);
  for (char page = 0; page < 6; ++page) {
    ASSERT_EQ(pwrite(instance.file.get(), &page, 1, static_cast<off_t>(page * kHugePage)), 1);
  }
  char* const start = instance.map({{0, 2}, {2, 1}}, PROT_READ);
  ASSERT_NE(start, nullptr);
  EXPECT_EQ((std::array<int, 3>{start[0], start[kHugePage], start[2 * kHugePage]}),
            (std::array{0, 1, 4}));
  munmap(start, 3 * kHugePage);
}

// A daemon that gives each connection the next of its answers.
class Client : public testing::Test {
 protected:
  void listen() {
    const sockaddr_un address = socket_address(path_);
    ASSERT_EQ(bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
              0);
    ASSERT_EQ(::listen(listener_.get(), 8), 0);
  }

  void answer_with(std::vector<std::string> answers) {
    listen();
    daemon_ = std::jthread([this, answers = std::move(answers)] {
      for (const std::string& answer : answers) {
        const os::Fd connection(accept(listener_.get(), nullptr, nullptr));
        send(connection.get(), answer.data(), answer.size(), MSG_NOSIGNAL);
      }
    });
  }

  Error acquire_error() const {
    return error_of([&] { acquire(path_, {"a"}); });
  }

  ~Client() override { unlink(path_.c_str()); }

  const std::string path_ = "/tmp/hugeslab-test-" + std::to_string(getpid());
  os::Fd listener_{socket(AF_UNIX, SOCK_STREAM, 0)};
  std::jthread daemon_;
};

TEST_F(Client, SaysHowToStartAMissingDaemon) {
  EXPECT_THAT(acquire_error().what(), AllOf(HasSubstr(path_), HasSubstr("hugeslabd --config")));
}

TEST_F(Client, GivesUpOnASilentDaemon) {
  listen();
  EXPECT_EQ(error_of([&] { acquire(path_, {"a"}, 20ms); }).code(), ETIMEDOUT);
}

TEST_F(Client, AsksAgainIfTheDaemonDiesBeforeItHasAnswered) {
  answer_with({"", "hugeslab 1 wait\n\nhugeslab 1 report\npid 1", "hugeslab 1 report\npid 12\n\n"});
  EXPECT_EQ(query(path_).pid, 12);
}

// As systemd does for each state that a killed daemon's unit goes through.
TEST_F(Client, OutlastsASocketThatIsBeingFlushed) {
  listen();
  daemon_ = std::jthread([this] {
    const auto end = std::chrono::steady_clock::now() + 100ms;
    for (pollfd caller = {listener_.get(), POLLIN, 0}; poll(&caller, 1, 5000) == 1;) {
      const os::Fd connection(accept(listener_.get(), nullptr, nullptr));
      if (std::chrono::steady_clock::now() < end) continue;
      const std::string answer = "hugeslab 1 report\npid 12\n\n";
      send(connection.get(), answer.data(), answer.size(), MSG_NOSIGNAL);
      break;
    }
  });
  EXPECT_EQ(query(path_).pid, 12);
}

TEST_F(Client, GivesUpOnADaemonThatKeepsHangingUp) {
  answer_with(std::vector<std::string>(9));
  EXPECT_THAT(acquire_error().what(), HasSubstr("keeps hanging up"));
}

TEST_F(Client, UnderstandsARefusalInAnyVersion) {
  answer_with({"hugeslab 9 refused\nerrno 16\nreason all taken\n\n"});
  const Error error = acquire_error();
  EXPECT_STREQ(error.what(), "all taken");
  EXPECT_EQ(error.code(), EBUSY);
}

TEST_F(Client, NamesBothVersionsOfAMismatch) {
  answer_with({"hugeslab 9 granted\nplan 0:1\n\n"});
  EXPECT_THAT(acquire_error().what(), AllOf(HasSubstr("version 9"), HasSubstr("version 1")));
}

TEST_F(Client, RejectsAnotherProgramsSocket) {
  answer_with({"HTTP/1.1 400 Bad Request\r\n"});
  EXPECT_EQ(acquire_error().code(), EPROTO);
}

TEST_F(Client, RejectsAGrantWithoutItsFileAndLeavesNoDescriptorOpen) {
  const auto open_descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto before = open_descriptors();
  answer_with({"hugeslab 1 granted\nplan 0:1\n\n"});
  EXPECT_EQ(acquire_error().code(), EMFILE);
  daemon_.join();
  EXPECT_EQ(open_descriptors(), before);
}

size_t added_after(daemon::Ledger ledger, size_t now) {
  ledger.observe(now);
  return ledger.added;
}

TEST(Ledger, BooksAResizeHoweverFarItGot) {
  const daemon::Ledger growing = {.added = 10, .size = 110, .target = 150};
  EXPECT_EQ(added_after(growing, 110), 10);
  EXPECT_EQ(added_after(growing, 125), 25);
  EXPECT_EQ(added_after(growing, 150), 50);
  EXPECT_EQ(added_after({.added = 10, .size = 110, .target = 100}, 104), 4);
}

TEST(Ledger, NeverCountsAnOperatorsPagesAsOurs) {
  EXPECT_EQ(added_after({.added = 10, .size = 110, .target = 110}, 500), 10);
  EXPECT_EQ(added_after({.added = 10, .size = 110, .target = 150}, 500), 50);
  EXPECT_EQ(added_after({.added = 10, .size = 110, .target = 110}, 60), 0);
}

config::Plan plan_on(const char* machine, const std::string& keys) {
  setenv("HWLOC_SYNTHETIC", machine, 1);
  const os::Topology topology = daemon::discover_topology();
  unsetenv("HWLOC_SYNTHETIC");
  return config::plan(config::parse("[arena.a]\n" + keys, "a.toml").arenas[0], topology);
}

TEST(Machine, PlansTerabytesOnTwoSocketsOf96Cores) {
  const char* machine = "package:2 [numa(memory=4TB)] core:96 pu:1";
  EXPECT_EQ(plan_on(machine, "size = '6TiB'"), (config::Plan{{0, 3 << 19}, {1, 3 << 19}}));
  EXPECT_EQ(plan_on(machine, "per_core = '32GiB'\ncores = '90-97'"),
            (config::Plan{{0, 6 << 14}, {1, 2 << 14}}));
  EXPECT_THAT(error_of([&] { plan_on(machine, "size = '1G'\ncores = '192'"); }).what(),
              HasSubstr("0-191"));
}

TEST(Machine, FollowsTheKernelsNumbersForSiblingsAndSubNodes) {
  // CPUs 0-191 are the cores' first threads and 192-383 their second; 48 cores a node.
  const char* machine = "package:2 group:2 [numa] core:48 pu:2(indexes=2*192:1*2)";
  EXPECT_EQ(plan_on(machine, "per_core = '2MiB'\ncores = '47,48,192,383'"),
            (config::Plan{{0, 2}, {1, 1}, {3, 1}}));
}

TEST(Machine, AgreesWithTheLibraryAboutThisHost) {
  const os::Topology ours = daemon::discover_topology();
  const config::Arena arena = config::parse("[arena.a]\nper_core = '2MiB'", "a.toml").arenas[0];
  EXPECT_EQ(config::plan(arena, ours), config::plan(arena, os::read_topology()));
}

}  // namespace
}  // namespace hugeslab::lease
