#include "profile/reader.hpp"
