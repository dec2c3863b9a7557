#pragma once

// For a function that holds state. A program and its shared library may each link a copy of this
// layer, and the rules only hold if the loader gives them one copy of that state.
#define DRAFTGRAPH_PROCESS_WIDE __attribute__((visibility("default"), noinline))
