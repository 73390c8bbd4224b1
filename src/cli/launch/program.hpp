// What a program's file tells of whether preloading will work. The loader itself says nothing.
#pragma once

#include <string>

namespace hugeslab::cli {

// The file that execvp would run; empty if the PATH has none.
std::string find_program(const std::string& name);

// False if the allocator is already linked into the program, or into a script's interpreter.
// Throws Error if the program would run, but not on `library`.
bool needs_preload(const std::string& program, const std::string& library);

// Of one ELF file. All are false if it is none, or can't be read.
bool is_static(const std::string& path);
bool defines_malloc(const std::string& path);
bool holds_hugeslab(const std::string& path);

}  // namespace hugeslab::cli
