#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

void* empty_malloc(size_t size);
void* empty_realloc(void* old, size_t size);
void empty_free(void* old);

#ifdef __cplusplus
}
#endif
