// The process's variables, also before libc has set `environ`: a hook in .preinit_array may
// allocate enough to start the heap.
#pragma once

#include <string>
#include <string_view>

namespace hugeslab::process {

// Those that the library exports: see holder.hpp.
inline constexpr char kHolderVariable[] = "HUGESLAB_HOLDER";
inline constexpr char kProgramVariable[] = "HUGESLAB_SERVER";

// Empty if it is unset, and in a program that distrusts its caller, as for secure_getenv().
std::string_view variable(std::string_view name);

// Sets one of ours, for the programs that this one starts..
void export_variable(std::string_view name, const std::string& value);

// From the library's constructor, when `environ` is set for good: exports what had to wait.
void settle_environment();

}  // namespace hugeslab::process
