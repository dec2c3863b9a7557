# Read by CTest after the tests are discovered. These give the reference the most to multiply, so
# they start first.
set_tests_properties(BenchShapes.Prefill/one_gpu BenchShapes.DraftStepOfSixtyFour/one_gpu
                     BenchShapes.VerifyOfSixtyFour/one_gpu PROPERTIES COST 1000)

# Its short deadline also covers NCCL's start-up, which takes longer beside other tests.
set(stopped ProcessEngine.StoppedProcessIsNamedAndGenerationGoesOnAfterAReset)
set_tests_properties(${stopped}/one_gpu ${stopped}/two_gpu PROPERTIES RUN_SERIAL ON)
