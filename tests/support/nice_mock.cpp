#include "support/nice_mock.hpp"

namespace draftgraph::test {

std::shared_ptr<MockDriver> nice_mock(const std::shared_ptr<Driver>& real) {
  auto driver = std::make_shared<testing::NiceMock<MockDriver>>();
  if (real) driver->delegate_to(real);
  return driver;
}

}  // namespace draftgraph::test
