#pragma once

#include "report/layout.hpp"

namespace hugeslab::process {

// Describes the open arenas to readers outside. Call it when one has opened, or changed its
// backing. It takes nothing from any heap. One call at a time.
void publish();

const report::Block& published();

}  // namespace hugeslab::process
