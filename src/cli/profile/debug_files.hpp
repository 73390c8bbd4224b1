// The files that hold a program's debug information apart from it.
#pragma once

#include <elfutils/libdwfl.h>

#include <string>

#include "os/file.hpp"

namespace hugeslab::cli {

// Only a plain file is opened: another process has chosen the path, and opening a device or a pipe
// has effects. `name` is an O_PATH descriptor.
os::Fd open_if_regular(const os::Fd& name);

// The one for the module that is mapped from `path`, in the file system of a process with that
// root. `link` and `checksum` are what elfutils hands to Dwfl_Callbacks::find_debuginfo.
os::Fd find_debug_file(const os::Fd& root, Dwfl_Module* module, const std::string& path,
                       const char* link, uint32_t checksum);

// elfutils asks the servers of DEBUGINFOD_URLS for whatever it lacks, and so tells them what runs
// here. This forbids that, or else says so. Throws Error.
void set_debuginfod(bool wanted);

}  // namespace hugeslab::cli
