#include "os/rseq.hpp"

#include <gtest/gtest.h>

namespace hugeslab::os {
namespace {

TEST(Rseq, KernelsThatMissAbortsOnArm64AreKnown) {
  for (const char* release : {"6.19.0-rc1", "6.19", "6.19.14-300.fc44.aarch64", "7.0.0-14-generic",
                              "7.0.2+deb14-arm64", "7.0.13", "7.1.0-rc2", "7.1.0-0.rc1.fc45"}) {
    EXPECT_TRUE(breaks_sections_on_arm64(release)) << release;
  }
}

TEST(Rseq, OtherKernelsAreTrusted) {
  for (const char* release : {"5.19.3", "6.1.0-19-arm64", "6.2.19", "6.18.119", "7.0.14", "7.0.100",
                              "7.1.0", "7.1.0-1-aarch64-ARCH", "7.2.0-rc1", "10.0.0"}) {
    EXPECT_FALSE(breaks_sections_on_arm64(release)) << release;
  }
}

}  // namespace
}  // namespace hugeslab::os
