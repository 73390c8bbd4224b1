// hugeslabd: keeps arenas of huge pages filled, and leases them to servers.
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <filesystem>

#include "daemon/log.hpp"
#include "daemon/service.hpp"
#include "daemon/shared.hpp"
#include "lease/client.hpp"

namespace hugeslab::daemon {
namespace {

constexpr int kUsageError = 2;

// Each instance and each connection takes a descriptor.
void raise_descriptor_limit() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

bool serve(const std::string& path) {
  umask(022);
  std::signal(SIGPIPE, SIG_IGN);  // a log that nobody reads must not cost the pool its pages
  raise_descriptor_limit();

  Catalog catalog = Catalog::load(std::filesystem::absolute(path));  // clients are told this path
  const Records records(catalog.socket);
  Pools pools(records);
  try {
    Service(std::move(catalog), records, pools).run();
  } catch (...) {
    pools.settle();
    throw;
  }
  return pools.settle();
}

bool settle(const std::string& path) {
  std::string socket = config::kDefaultSocket;
  try {
    socket = config::load(path).socket;
  } catch (const Error& error) {
    log(LOG_WARNING, "{} Settling for {}.", error.what(), socket);  // it was edited since the start
  }
  const Records records(socket);
  return Pools(records).settle();
}

// What it takes to follow another user's descriptors and mappings in /proc.
void keep_only_the_right_to_look() {
  __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct words[2] = {};
  const uint32_t kept[] = {CAP_TO_MASK(CAP_SYS_PTRACE) | CAP_TO_MASK(CAP_DAC_READ_SEARCH),
                           CAP_TO_MASK(CAP_CHECKPOINT_RESTORE)};
  if (syscall(SYS_capget, &header, words) != 0) throw_errno("capget");
  for (const size_t at : {0, 1}) {
    words[at].effective = words[at].permitted &= kept[at];
    words[at].inheritable = 0;
  }
  if (syscall(SYS_capset, &header, words) != 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
    throw_errno("hugeslabd can't drop its privileges");
}

// This runs outside the unit's sandbox, so it creates nothing. Any user can make /proc too long to
// search, and the unit forgives a death but not a time-out.
void recover(const std::string& path) {
  constexpr unsigned kSeconds = 20;
  alarm(kSeconds);
  keep_only_the_right_to_look();
  const std::string socket = config::load(path).socket;
  if (!Records::exist(socket)) return;
  Supervisor supervisor(socket);
  recover_into_store(Inventory::on_record(Records(socket)), supervisor);
}

int run(int argc, char** argv) {
  std::string path = config::kDefaultPath;
  CLI::App app("Keeps arenas of huge pages filled, and leases them to servers.", "hugeslabd");
  app.footer("Stays in the foreground. SIGHUP reloads the file; SIGTERM gives the pages back.");
  app.set_version_flag("--version", "hugeslabd " HUGESLAB_VERSION);
  app.add_option("--config", path, "The TOML file")->type_name("FILE")->capture_default_str();
  auto* reloading =
      app.add_flag("--reload")->description("Have the daemon apply its file, and wait");
  auto* settling = app.add_flag("--settle")->description("Give back what a killed daemon added");
  auto* recovering =
      app.add_flag("--recover")->description("Hand systemd the shared arenas that are in use");
  reloading->excludes(settling);
  recovering->excludes(reloading, settling);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kUsageError;
  }

  if (*reloading) {
    lease::reload(config::load(path).socket);
    return EXIT_SUCCESS;
  }
  if (*recovering) {
    recover(path);
    return EXIT_SUCCESS;
  }
  return (*settling ? settle(path) : serve(path)) ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace hugeslab::daemon

int main(int argc, char** argv) {
  try {
    return hugeslab::daemon::run(argc, argv);
  } catch (const std::exception& error) {
    hugeslab::daemon::log_line(LOG_ERR, error.what());
    return EXIT_FAILURE;
  }
}
