#include "draftgraph/draftgraph.h"

const char* dg_version() { return DRAFTGRAPH_VERSION; }
