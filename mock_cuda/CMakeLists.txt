draftgraph_layer(mock_cuda
  SOURCES cpu_driver.cpp model/model.cpp model/scheduler.cpp
  STANDS_ON draftgraph::capture)
