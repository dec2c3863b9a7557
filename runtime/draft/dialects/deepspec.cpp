// DeepSpec, the trainer of DSpark's authors.
#include "draft/dialects/dialect.hpp"

namespace draftgraph::dialects {

Trainer deepspec() {
  return {{{"Qwen3DSparkModel", {.algorithm = Algorithm::DSpark, .sample_from_anchor = true}},
           {"Qwen3Eagle3Model", {.algorithm = Algorithm::Eagle}}}};
}

}  // namespace draftgraph::dialects
