// What a program's file tells of whether preloading will work. The loader itself says nothing.
#pragma once

#include <string>

namespace hugeslab::cli {

// The file that execvp would run; empty if the PATH has none.
std::string find_program(const std::string& name);

// False if the allocator is already linked into the program, or into a script's interpreter.
// Throws Error if the program would run, but not on `library`.
bool needs_preload(const std::string& program, const std::string& library);

}  // namespace hugeslab::cli
