# Read by CTest after the tests are discovered. These keep a CPU core busy with the twins for
# minutes, so they get more time than the rest, and start first.
set_tests_properties(BenchShapes.Prefill/one_gpu BenchShapes.DraftStepOfSixtyFour/one_gpu
                     BenchShapes.VerifyOfSixtyFour/one_gpu
                     PROPERTIES TIMEOUT 1200 COST 1000)

# Its short deadline also covers NCCL's start-up, which takes longer beside other tests.
set(stopped ProcessEngine.StoppedProcessIsNamedAndGenerationGoesOnAfterAReset)
set_tests_properties(${stopped}/one_gpu ${stopped}/two_gpu PROPERTIES RUN_SERIAL ON)
