// SpecForge, SGLang's trainer. Its DFlash drafters are in z-lab's dialect.
#include "draft/dialects/dialect.hpp"

namespace draftgraph::dialects {

Trainer specforge() {
  return {{{"DSparkDraftModel",
            {.algorithm = Algorithm::DSpark,
             .sample_from_anchor = true,
             .markov_rank = 0,
             .confidence_head_with_markov = false}},
           {"LlamaForCausalLMEagle3", {.algorithm = Algorithm::Eagle}}}};
}

}  // namespace draftgraph::dialects
