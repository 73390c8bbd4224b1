#pragma once

namespace hugeslab::process {

// Makes fork() safe for every open arena. Called each time one is opened.
void guard_forks();

}  // namespace hugeslab::process
