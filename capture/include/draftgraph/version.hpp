#pragma once

// The build reads the project's version here.
#define DRAFTGRAPH_VERSION_MAJOR 0
#define DRAFTGRAPH_VERSION_MINOR 1
#define DRAFTGRAPH_VERSION_PATCH 0
