#include "profile/layout.hpp"
