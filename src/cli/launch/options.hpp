// The options by which a command chooses the arena of the program that it starts.
#pragma once

#include "cli/common/command_line.hpp"
#include "cli/launch/launch.hpp"
#include "config/config.hpp"

namespace hugeslab::cli {

inline void declare_arena(Command& command, Launch& launch) {
  command.config(launch.config,
                 std::string(config::kDefaultPath) + " with --arena, otherwise none");
  command.text("-a,--arena", "NAME", launch.arena, "The arena; default: the file's only one")
      .or_variable("HUGESLAB_ARENA");
  const auto set_size = [&](const std::string& text) { launch.size = config::parse_size(text); };
  command
      .parsed("-s,--size", "BYTES", set_size,
              "The arena's size, such as 512M; not for a reserved one")
      .or_variable("HUGESLAB_SIZE");
}

}  // namespace hugeslab::cli
