#include "config/config.hpp"

#include <gmock/gmock.h>

#include "config/plan.hpp"
#include "os/error.hpp"

namespace hugeslab::config {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using Cpus = std::vector<unsigned>;

template <typename Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::string error_in(const std::string& text) {
  return error_of([&] { parse(text, "f"); });
}

Arena arena_with(const std::string& keys) { return parse("[arena.a]\n" + keys, "f").arenas[0]; }

TEST(Size, IsTakenAsPeopleTypeIt) {
  for (const char* text : {"512MiB", "512M", "512 mb", "512m", " 512 MB ", "512Mi", "0.5G",
                           ".5 GiB", "536870912", "536_870_912", "536870912 B", "524288k"}) {
    EXPECT_EQ(parse_size(text), 512 * MiB) << text;
  }
  EXPECT_EQ(parse_size("1.5G"), 1536 * MiB);
  EXPECT_EQ(parse_size("16T"), kMaxSize);
}

TEST(Size, IsRefusedWithTheCause) {
  const std::pair<std::string, const char*> cases[] = {{"", "not a size"},
                                                       {"G", "not a size"},
                                                       {"-1G", "not a size"},
                                                       {"1e9", "not a size"},
                                                       {"1.2.3G", "not a size"},
                                                       {"5 12M", "not a size"},
                                                       {"12 pages", "not a size"},
                                                       {"1G2", "not a size"},
                                                       {"1,5G", "comma"},
                                                       {"1,024M", "comma"},
                                                       {"1.5", "no unit"},
                                                       {"0", "above zero"},
                                                       {"17T", "limit of 16 TiB"},
                                                       {"18446744073709551617", "limit"},
                                                       {std::string(400, '9'), "not a size"}};
  for (const auto& bad : cases) {
    EXPECT_THAT(error_of([&] { parse_size(bad.first); }), HasSubstr(bad.second)) << bad.first;
  }
}

TEST(Size, IsShownInItsLargestUnit) {
  EXPECT_EQ(format_size(0), "0 B");
  EXPECT_EQ(format_size(1000), "1000 B");
  EXPECT_EQ(format_size(100 * MiB), "100 MiB");
  EXPECT_EQ(format_size(1536 * MiB), "1.5 GiB");
  EXPECT_EQ(format_size(GiB + GiB / 3), "1.33 GiB");
}

TEST(CpuList, IsTakenAsPeopleTypeIt) {
  for (const char* text : {"2-4,8", "2-4, 8", " 2 - 4 , 8 ", "8,4,3,2,2", "2 3 4 8", "2-4,8,\n"}) {
    EXPECT_EQ(parse_cpu_list(text), (Cpus{2, 3, 4, 8})) << text;
  }
  EXPECT_EQ(parse_cpu_list("1-8:2/4"), (Cpus{1, 2, 5, 6}));
  EXPECT_EQ(parse_cpu_list("0-6:3"), (Cpus{0, 3, 6}));
  EXPECT_EQ(format_cpu_list({0, 2, 3, 4, 8, 9}), "0,2-4,8-9");
}

TEST(CpuList, IsRefusedWithTheCause) {
  for (const char* text : {"", "a", "-1", "1-", "1,,2", "1.5", "0x3", "1/2"}) {
    EXPECT_THAT(error_of([&] { parse_cpu_list(text); }), HasSubstr("not a CPU list")) << text;
  }
  EXPECT_THAT(error_of([] { parse_cpu_list("5-2"); }), HasSubstr("backwards"));
  EXPECT_THAT(error_of([] { parse_cpu_list("0-7:0"); }), HasSubstr("stride"));
  EXPECT_THAT(error_of([] { parse_cpu_list("0-4294967297"); }), HasSubstr("past CPU 8191"));
}

TEST(File, HasDefaults) {
  const Config config = parse("[arena.a]\nsize = 4096", "f");
  EXPECT_EQ(config.socket, kDefaultSocket);
  const Arena& arena = config.arenas.at(0);
  EXPECT_EQ(arena.size, 4096);
  EXPECT_EQ(arena.instances, 1);
  EXPECT_TRUE(arena.cores.empty() && arena.users.empty() && arena.groups.empty());
  EXPECT_STREQ(word(arena.backing), "reserved");
  EXPECT_STREQ(word(arena.if_unavailable), "refuse");
  EXPECT_STREQ(word(arena.when_full), "grow");
  EXPECT_STREQ(word(arena.children), "private");
  EXPECT_STREQ(word(arena.threaded_fork), "copy");
  EXPECT_STREQ(word(arena.page_aligned), "arena");
  EXPECT_FALSE(arena.grant_userfaultfd);
  EXPECT_EQ(arena.profile, 0);
  EXPECT_FALSE(arena.lock_process);
}

TEST(File, TakesAProfileWithinItsBounds) {
  const auto profile = [](const std::string& value) {
    return arena_with("size = 1\nprofile = " + value).profile;
  };
  EXPECT_EQ(profile("'512KiB'"), 512 * KiB);
  EXPECT_EQ(profile("1024"), kMinProfile);
  EXPECT_EQ(profile("'1G'"), kMaxProfile);
  EXPECT_EQ(profile("'0.5M'"), 512 * KiB);
  for (const char* off : {"'off'", "'Off'", "0", "false"}) EXPECT_EQ(profile(off), 0) << off;
}

TEST(File, TakesEitherSizeOfPoolPage) {
  EXPECT_EQ(arena_with("size = 1").page_size, kHugePage);
  EXPECT_EQ(arena_with("size = 1\npage_size = '2M'\nbacking = 'thp'").page_size, kHugePage);
  for (const std::string value : {"'1GiB'", "'1G'", "'1 gb'", "'1024M'", "1073741824"}) {
    EXPECT_EQ(arena_with("size = 1\npage_size = " + value).page_size, GiB) << value;
  }
  EXPECT_THAT(error_in("[arena.a]\npage_size = '1G'\nbacking = 'thp'\nsize = 1"),
              AllOf(StartsWith("f:3: "), HasSubstr("never of 1 GiB")));
}

TEST(File, TheGrantAsksForUserfaultfdUnlessAMethodIsNamed) {
  EXPECT_EQ(arena_with("size = 1\ngrant_userfaultfd = true").threaded_fork, ThreadedFork::kExact);
  EXPECT_EQ(arena_with("size = 1\nthreaded_fork = 'copy'\ngrant_userfaultfd = true").threaded_fork,
            ThreadedFork::kCopy);
}

TEST(File, GrantsUserfaultfdOnlyThroughADaemon) {
  EXPECT_TRUE(arena_with("size = 1\ngrant_userfaultfd = true").grant_userfaultfd);
  EXPECT_FALSE(arena_with("size = 1\ngrant_userfaultfd = false").grant_userfaultfd);
  EXPECT_THAT(error_in("[arena.a]\ngrant_userfaultfd = true\nbacking = 'hugetlb'\nsize = 1"),
              AllOf(StartsWith("f:3: "), HasSubstr("no daemon")));
}

TEST(File, SetsEveryKeyDespiteBomAndCrlf) {
  const Config config = parse(
      "\xEF\xBB\xBF[daemon]\r\nsocket = '/tmp/s'\r\n[arena.orders]\r\ncores = [5, '2-3']\r\n"
      "per_core = '256MiB' # größer\r\nbacking = 'hugetlb'\r\ninstances = 2\r\n"
      "users = ['orders', 1001]\r\ngroups = 'trading'\r\nif_unavailable = 'THP'\r\n"
      "when_full = 'fail'\r\nchildren = 'lease'\r\nthreaded_fork = 'exact'\r\n"
      "page_aligned = 'ordinary'\r\nlock_process = true",
      "f");
  EXPECT_EQ(config.socket, "/tmp/s");
  const Arena& arena = config.arenas.at(0);
  EXPECT_EQ(arena.name, "orders");
  EXPECT_EQ(arena.where, "f:3");
  EXPECT_EQ(arena.cores, (Cpus{2, 3, 5}));
  EXPECT_EQ(arena.per_core, 256 * MiB);
  EXPECT_EQ(arena.backing, Backing::kHugetlb);
  EXPECT_EQ(arena.instances, 2);
  EXPECT_THAT(arena.users, ElementsAre("orders", "1001"));
  EXPECT_THAT(arena.groups, ElementsAre("trading"));
  EXPECT_EQ(arena.if_unavailable, IfUnavailable::kThp);
  EXPECT_EQ(arena.when_full, WhenFull::kFail);
  EXPECT_EQ(arena.children, Children::kLease);
  EXPECT_EQ(arena.threaded_fork, ThreadedFork::kExact);
  EXPECT_EQ(arena.page_aligned, PageAligned::kOrdinary);
  EXPECT_TRUE(arena.lock_process);
}

TEST(File, NamesTheLineAndTheFixOfABadKey) {
  const std::pair<const char*, const char*> cases[] = {
      {"per-core = '1G'", R"(Did you mean "per_core"?)"},
      {"Backing = 'thp'", R"(Did you mean "backing"?)"},
      {"colour = 1", "one of: cores, per_core"},
      {R"("\u001b[2J" = 1)", R"("\x1b[2J")"},
      {"socket = '/s'", "under a [daemon]"},
      {"per_core = '1G'", "both size and per_core"},
      {"per_core = '1X'", R"(per_core = "1X" is not a size)"},
      {"per_core = -1", "not a size"},
      {"per_core = 1.5", "with a unit"},
      {"per_core = 512M", "in quotes"},
      {"per_core = “1G”", "plain quotes"},
      {"size = '2G'", "Keep one"},
      {"cores = 4", R"(Write "4" or "0-3")"},
      {"cores = []", "not a CPU list"},
      {"cores = [-1]", "not a CPU list"},
      {"cores = [2, -3]", "not a CPU list"},
      {"cores = [[1]]", "must be a CPU list"},
      {"backing = 'huge'", R"("reserved" or "hugetlb" or "thp", not "huge")"},
      {"page_size = '4KiB'", R"("2MiB" or "1GiB", not "4KiB")"},
      {"page_size = true", R"("2MiB" or "1GiB")"},
      {"when_full = true", R"("grow" or "fail")"},
      {"profile = 1023", "between 1 KiB and 1 GiB"},
      {"profile = '1025M'", "between 1 KiB and 1 GiB"},
      {"profile = true", R"(such as "512KiB")"},
      {"profile = 'on'", "not a size"},
      {"grant_userfaultfd = 'yes'", "true or false"},
      {"grant_userfaultfd = 1", "true or false"},
      {"backing = 'ｔｈｐ'", "plain ASCII"},
      {"```", "Markdown"},
      {"instances = 0", "from 1 to 1024"},
      {"instances = 4294967297", "from 1 to 1024"},
      {"users = 'a, b'", "array of names"},
      {R"(users = ["root\u0000x"])", "array of names"},
      {"# caf\xE9 noir", "UTF-8"},
      {"größe = 1", "plain quotes"},
      {"[$]", "Write [arena.NAME]"},
      {"[arena.b]", R"("b" has no size)"},
      {"[arena.'a b']", "can't name an arena"},
      {"[arenas.b]", R"(Did you mean "arena"?)"},
      {"[[daemon]]", "must be a table"}};
  for (const auto& [line, fix] : cases) {
    EXPECT_THAT(error_in(std::string("[arena.a]\nsize = '1G'\n") + line + "\n"),
                AllOf(StartsWith("f:3: "), HasSubstr(fix)));
  }
}

TEST(File, NamesMistakesOfShape) {
  EXPECT_THAT(error_in(""), HasSubstr("f:1: the file has no arena"));
  EXPECT_THAT(error_in("size = '1G'"), HasSubstr("under an [arena.NAME]"));
  EXPECT_THAT(error_in("[arena]\nsize = '1G'"), HasSubstr("such as [arena.NAME]"));
  EXPECT_THAT(error_in("[daemon]\nsocket = 'here.sock'"), HasSubstr("f:2: socket must be an abs"));
  EXPECT_THAT(error_in("daemon.socket = '/" + std::string(107, 's') + "'"), HasSubstr("107 bytes"));
  EXPECT_THAT(error_in(std::string("\xFF\xFE[\0a\0", 6)), HasSubstr("UTF-16"));
  EXPECT_THAT(error_in("# a\r[arena.a]\r"), HasSubstr("lone CR"));
  EXPECT_THAT(error_in("[arena.a]\nzzz = 1\naaa = 1"), StartsWith("f:2: "));
}

TEST(File, IsReadUpToItsLimits) {
  std::string text = "[arena.a]\nsize = '1G'\n" + std::string(kMaxLineBytes, '#');
  EXPECT_THAT(error_in(text + "#"), StartsWith("f:3: the line is longer than the limit of 1 KiB"));
  text += "\r\n";
  text.resize(kMaxFileBytes, '\n');
  EXPECT_EQ(error_in(text), "no error");
  EXPECT_THAT(error_in(text + "\n"), HasSubstr("limit of 64 KiB"));
  EXPECT_THAT(error_in("a = " + std::string(900, '[')), HasSubstr("depth"));
  EXPECT_THAT(error_of([] { load("/dev/zero"); }), HasSubstr("binary"));
  EXPECT_THAT(error_of([] { load("/no/such.toml"); }), HasSubstr("/no/such.toml: can't read"));
}

std::string error_for(const char* name, const std::string& text) {
  return error_of([&] { parse_one(text, "f", name); });
}

TEST(OneArena, NeedsANameOnlyAmongSeveral) {
  EXPECT_EQ(parse_one("arena.a.size = 1", "f", "").arenas.at(0).name, "a");
  const char* const two = "arena.z.size = 1\narena.a.size = 1";
  EXPECT_EQ(parse_one(two, "f", "a").arenas.at(0).name, "a");
  EXPECT_THAT(error_for("", two), HasSubstr("one of: z, a."));
  EXPECT_THAT(error_for("b", two), AllOf(HasSubstr(R"(no arena "b")"), HasSubstr("one of: z, a.")));
}

TEST(OneArena, IsNeverASharedOneWithoutItsName) {
  const std::string ticks = "arena.ticks = {size = 1, shared = true}\n";
  EXPECT_TRUE(parse_one(ticks, "f", "").arenas.empty());
  EXPECT_EQ(parse_one(ticks + "arena.a.size = 1", "f", "").arenas.at(0).name, "a");
  EXPECT_TRUE(parse_one(ticks, "f", "ticks").arenas.at(0).shared);
}

TEST(SharedArena, RefusesWhatMakesNoSenseInEitherOrder) {
  for (const std::string line :
       {"backing = 'thp'", "backing = 'hugetlb'", "instances = 2", "if_unavailable = 'thp'",
        "when_full = 'grow'", "children = 'lease'", "children = 'private'",
        "threaded_fork = 'copy'", "grant_userfaultfd = true", "page_aligned = 'ordinary'",
        "profile = '1MiB'"}) {
    const auto names_it = HasSubstr("Remove " + line.substr(0, line.find(' ')));
    EXPECT_THAT(error_in("[arena.a]\nsize = 1\nshared = true\n" + line),
                AllOf(StartsWith("f:4: "), HasSubstr("is shared"), names_it));
    EXPECT_THAT(error_in("[arena.a]\n" + line + "\nsize = 1\nshared = true"),
                AllOf(StartsWith("f:2: "), names_it));
    EXPECT_FALSE(arena_with("size = 1\nshared = false\n" + line).shared);
  }
}

TEST(SharedArena, NeverGrows) {
  for (const std::string line : {"", "when_full = 'fail'", "backing = 'reserved'", "instances = 1",
                                 "users = ['a']", "page_size = '1GiB'", "lock_process = true"}) {
    EXPECT_EQ(arena_with("size = 1\nshared = true\n" + line).when_full, WhenFull::kFail) << line;
  }
}

TEST(OneArena, PassesOverWhatALaterReleaseMayBring) {
  for (const char* later :
       {"[arena.b]\nsize = 1\ncolour = 1", "[arena.b]\nbacking = 'cxl'\nsize = '1P'",
        "[arena.b]\nshare = 0.5", "[arena.b.tier]\nsize = 1", "[arena.'b/c']\nsize = 1",
        "[metrics]\nport = 1", "[[alert]]\nsize = 1", "[profile]\nsize = 1", "version = 2",
        "daemon.threads = 2", "daemon.log.level = 1", "arena.spares = 1"}) {
    const std::string text =
        std::string("daemon.socket = '/s'\n") + later + "\n[arena.a]\nsize = 7";
    const Config config = parse_one(text, "f", "a");
    EXPECT_EQ(config.socket, "/s") << later;
    ASSERT_EQ(config.arenas.size(), 1) << later;
    EXPECT_EQ(config.arenas[0].size, 7) << later;
    EXPECT_THAT(error_in(text), StartsWith("f:")) << later;
  }
}

TEST(OneArena, PassesOverValuesThatNestFourDeep) {
  const auto error_with = [](const std::string& value) {
    return error_for("a", "later = " + value + "\n[arena.a]\nsize = 1");
  };
  for (const char* value : {"[[[[1]]]]", "{a = {b = {c = {d = 1}}}}", "[{a = [{b = 'c'}]}]"}) {
    EXPECT_EQ(error_with(value), "no error") << value;
  }
  EXPECT_THAT(error_with("[[[[[1]]]]]"), AllOf(StartsWith("f:1: "), HasSubstr("at most 4 deep")));
}

TEST(OneArena, StopsAtMistakesThatWouldChangeIt) {
  const std::string arena = "[arena.a]\nsize = 1\n";
  EXPECT_THAT(error_for("a", arena + "colour = 1"),
              AllOf(StartsWith("f:3: "), HasSubstr("hugeslab " HUGESLAB_VERSION)));
  EXPECT_THAT(error_for("a", "when_full = 'fail'\n" + arena), HasSubstr("under an [arena.NAME]"));
  EXPECT_THAT(error_for("a", "socket = '/s'\n" + arena), HasSubstr("under a [daemon]"));
  EXPECT_THAT(error_for("a", arena + "[daemon]\nwhen_full = 'fail'"), StartsWith("f:4: "));
  EXPECT_THAT(error_for("a", arena + "[arena]\nwhen_full = 'fail'"), StartsWith("f:4: "));
  EXPECT_THAT(error_for("a", arena + "[daemon]\nsocket = 's'"), HasSubstr("absolute"));
  EXPECT_THAT(error_for("a", arena + "[arena.b"), StartsWith("f:3: "));
  EXPECT_THAT(error_for("a", "[arenas.a]\nsize = 1"), HasSubstr(R"(Did you mean "arena"?)"));
  EXPECT_THAT(error_for("", ""), HasSubstr("has no arena"));
}

// CPUs 0-2 on node 0; 3 and the offline 4 on node 2; 5 is possible but absent.
os::Topology two_nodes() {
  return {
      {{true, true, 0}, {true, true, 0}, {true, true, 0}, {true, true, 2}, {true, false, 2}, {}}};
}

TEST(Plan, FollowsTheCoresAndRoundsUpPerNode) {
  const auto plan_of = [](const char* keys) { return plan(arena_with(keys), two_nodes()); };
  EXPECT_EQ(plan_of("size = '1G'"), (Plan{{0, 384}, {2, 128}}));
  EXPECT_EQ(plan_of("size = '1G'\ncores = 'all'"), (Plan{{0, 384}, {2, 128}}));
  EXPECT_EQ(plan_of("size = '1G'\ncores = '0-2'"), (Plan{{0, 512}}));
  EXPECT_EQ(plan_of("size = 1"), (Plan{{0, 1}, {2, 1}}));
  EXPECT_EQ(plan_of("per_core = '3M'"), (Plan{{0, 5}, {2, 2}}));
  EXPECT_EQ(plan_of("per_core = '4M'\ncores = '3-4'"), (Plan{{2, 4}}));
}

TEST(Plan, RoundsUpToGibibytesPerNode) {
  const Plan large = plan(arena_with("size = '3G'\npage_size = '1G'"), two_nodes());
  EXPECT_THAT(large, ElementsAre(NodePages{0, 3}, NodePages{2, 1}));
  EXPECT_EQ(large.bytes(), 4 * GiB);
  EXPECT_NE(large, (Plan{{0, 3}, {2, 1}}));
}

TEST(Plan, CoversOneThatFitsOnEachNode) {
  Plan both = {{0, 4}, {2, 4}};
  EXPECT_TRUE(both.covers(both) && both.covers({{0, 1}, {2, 4}}) && both.covers({{2, 3}}));
  EXPECT_FALSE(both.covers({{0, 5}, {2, 1}}) || both.covers({{1, 1}}));
  both.page_size = GiB;
  EXPECT_FALSE(both.covers({{0, 1}}));
}

TEST(Plan, NamesTheLineOfACoreThatDoesNotExist) {
  EXPECT_THAT(error_of([] { plan(arena_with("size = 1\n\ncores = '3-7'"), two_nodes()); }),
              AllOf(StartsWith("f:4: "), HasSubstr("cores 5-7"), HasSubstr("among 0-4")));
}

}  // namespace
}  // namespace hugeslab::config
