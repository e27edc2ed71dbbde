/* The module's memory, as a copy of the image that all workers share. */
#pragma once

#include <stddef.h>
#include <stdint.h>

void memory_adopt(uint8_t *base, size_t size);

/* The host's address for a range of it, or NULL if that is not inside. */
void *memory_at(uint32_t offset, uint32_t len);

/* Puts the image at its start. Call it after Wasmtime has set its own signal handlers. */
void memory_map_image(int fd);

/* Afterwards every byte is the image's again, or zero beyond it. */
void memory_reset(void);
