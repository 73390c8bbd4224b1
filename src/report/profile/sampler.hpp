#include "profile/sampler.hpp"
