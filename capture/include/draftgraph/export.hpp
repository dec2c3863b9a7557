#pragma once

// Marks the public interface. All else is hidden in a shared library that links draftgraph in.
#define DRAFTGRAPH_API __attribute__((visibility("default")))
