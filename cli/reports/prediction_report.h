// Reports a step's time for `partition` and `explain`, always as a prediction and with its grounds.
#pragma once

#include "cli/json.h"
#include "cli/preview.h"

namespace graphrun::cli {

/// Adds "predicted_us" and "prediction".
void add_prediction(Json& json, const Options& options, const Preview& preview);

void print_prediction(const Options& options, const Preview& preview);

}  // namespace graphrun::cli
