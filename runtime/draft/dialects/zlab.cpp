// z-lab, the authors of DFlash.
#include "draft/dialects/dialect.hpp"

namespace draftgraph::dialects {

Trainer zlab() {
  return {{{"DFlashDraftModel", {.algorithm = Algorithm::DFlash, .block_size = 16}}}};
}

}  // namespace draftgraph::dialects
