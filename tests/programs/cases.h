// For a program that holds several small cases and runs the one that its argument names.
#pragma once

#include <string.h>

#include "expect.h"

#define CASE(function) {#function, function}

struct Case {
  const char* name;
  void (*run)(void);
};

// The list ends with a case that has no name.
static inline int run_case(const struct Case* cases, int argc, char** argv) {
  EXPECT(argc == 2);
  while (cases->name && strcmp(cases->name, argv[1]) != 0) ++cases;
  EXPECT(cases->name);
  cases->run();
  return 0;
}
