/* Machines on AWS Lambda MicroVMs. docs/lambda.md describes them. */
#pragma once

#include "runtime/runtime.h"

extern const struct runtime_ops lambda_ops;
