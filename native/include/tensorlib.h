#ifndef TENSORLIB_H
#define TENSORLIB_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "tensorlib_api.h"

#include "api/creation.h"
#include "api/indexing.h"
#include "api/quantized.h"
#include "api/trees.h"

#ifdef __cplusplus
}
#endif

#endif
