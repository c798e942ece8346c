#ifndef TENSORLIB_H
#define TENSORLIB_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "tensorlib_api.h"

#ifdef __cplusplus
}
#endif

#endif
