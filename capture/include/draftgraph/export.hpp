#pragma once

// Marks the public interface. All else is hidden in a shared library that links draftgraph in.
#define DRAFTGRAPH_API __attribute__((visibility("default")))
// For a private class within a public one.
#define DRAFTGRAPH_HIDDEN __attribute__((visibility("hidden")))
