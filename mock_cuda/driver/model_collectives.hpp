#pragma once

#include "collectives/collectives.hpp"
#include "model/model.hpp"

namespace draftgraph::mock {

// A Communicator on the model of NCCL, for ranks in one process. `setup.driver` keeps the model
// alive.
std::shared_ptr<Collectives> make_model_collectives(Model& model, const CollectiveSetup& setup);

}  // namespace draftgraph::mock
