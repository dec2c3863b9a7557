// The first EAGLE-3 drafters, which call themselves Llamas, and vLLM's name for them.
#include "draft/dialects/dialect.hpp"

namespace draftgraph::dialects {

Trainer eagle() {
  return {
      {{"LlamaForCausalLM", {.algorithm = Algorithm::Eagle, .required_key = "draft_vocab_size"}},
       {"Eagle3LlamaForCausalLM", {.algorithm = Algorithm::Eagle}}}};
}

}  // namespace draftgraph::dialects
